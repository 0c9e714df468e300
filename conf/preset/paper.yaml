# @package _global_
# The paper's scale: 0.6B parameters and about 1.2T tokens a run.
defaults:
  - override /source: fineweb_edu
  - override /pool: paper
  - override /model: paper
  - override /training: paper
  - override /benchmarks: paper
  - override /launcher: deepspeed
  - override /launcher/slurm: gpu

preset: paper
