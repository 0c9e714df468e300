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
