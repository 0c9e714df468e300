# 1.2T tokens a run. Steps, batch and precision follow the paper; rate and warm-up are ours.
# This has never been run, so the warm-up is cautious: a short one makes some seeds stall.
defaults: [default]

steps: 72000
batch_size: 4096
sequence_length: 4096
shuffle_rows: true
learning_rate: 0.001
warmup_fraction: 0.05
precision: bf16
save_every: 250
