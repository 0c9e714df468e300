# 0.94B tokens a run. This has never been run: the rate is a customary one, and the warm-up is
# cautious, since a short one makes some seeds stall. Run `shadows tune` first.
defaults: [default]

steps: 3600
batch_size: 256
sequence_length: 1024
shuffle_rows: true
learning_rate: 0.001
warmup_fraction: 0.2
precision: bf16
save_every: 500
