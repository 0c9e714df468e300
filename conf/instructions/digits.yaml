# @package _global_
# The case study with images: questions about handwritten digits, on a LLaVA model.
defaults:
  - default@instructions

instructions:
  generator: digits
  examples: 30000
  test_items: 100
tuning:
  vision: {enabled: true, image_size: 8, patch_size: 4}
  training:
    steps: 300
    # So short a run learns more at its full rate; chosen by the control's training loss.
    schedule: wsd
    decay_fraction: 0.3
    beta1: 0.8
    checkpoints: []
