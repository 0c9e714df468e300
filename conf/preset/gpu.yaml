# @package _global_
# A few hours on one node of GPUs.
defaults:
  - override /source: fineweb_edu
  - override /pool: gpu
  - override /model: gpu
  - override /training: gpu
  - override /benchmarks: gpu
  - override /launcher: ddp
  - override /launcher/slurm: gpu

preset: gpu
launcher: {processes: 8}
tuning:
  training: {steps: 200, batch_size: 32, sequence_length: 512, learning_rate: 1.0e-4}
instructions: {examples: 1000000, test_items: 500}
