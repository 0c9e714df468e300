# @package _global_
# Every stage at toy size, to try a configuration. Its numbers mean nothing.
defaults:
  - override /pool: smoke
  - override /model: smoke
  - override /training: smoke
  - override /benchmarks: smoke

preset: smoke
seeds: [0]
instructions: {examples: 3000, test_items: 4}
tuning:
  training: {steps: 12, batch_size: "${training.batch_size}", checkpoints: []}
