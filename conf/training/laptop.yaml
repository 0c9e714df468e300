# Chosen on the baseline alone; docs/performance.md has the evidence.
defaults: [default]

steps: 1200
shuffle_rows: true
learning_rate: 0.004
schedule: wsd
warmup_fraction: 0.2
decay_fraction: 0.4
final_rate_fraction: 0.0
save_every: 300
