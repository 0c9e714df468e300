# How the follow-up runs train; docs/case-study.md has the details.
enabled: true # false: a study with no follow-ups
start: null # the condition whose last checkpoint they start from; null: the study's baseline
pretrained: null # a Hub name or folder to start from instead
revision: null # the Hub commit of `pretrained`
removed_fraction: 0.75 # of each prompt's examples after the first
packing: true # several examples to a row, kept apart, where the model allows it
packing_with_images: true # also when vision is enabled
fill: null # the share of positions that hold examples; null: nearly as many as fit
# Any key of `training` but save_every; those not named here are the study's.
training:
  steps: 200
  batch_size: 4
  sequence_length: ${training.sequence_length}
  learning_rate: ${times:${training.learning_rate},0.5}
  checkpoints: [0.5]
  freeze: []
# A new vision encoder and projector before the decoder, as in LLaVA.
vision:
  enabled: false
  image_size: 64 # images are scaled to a square of this side
  patch_size: 16
  layers: 2
  hidden_size: 64
  intermediate_size: 128
  heads: 4
  frozen: [] # parts that are not trained: vision, projector, decoder
