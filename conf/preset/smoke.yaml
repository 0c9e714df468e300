# @package _global_
# Every stage at toy size, to try a configuration. Its numbers mean nothing.
defaults:
  - override /pool: smoke
  - override /model: smoke
  - override /training: smoke
  - override /benchmarks: smoke

preset: smoke
seeds: [0]
