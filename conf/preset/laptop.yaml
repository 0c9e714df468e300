# @package _global_
# Minutes on two cores, with no download.
defaults:
  - override /model: laptop
  - override /training: laptop

preset: laptop
tuning:
  training: {learning_rate: 3.0e-4}
# Chosen from the baseline's noise alone; docs/performance/training.md has the rule.
seeds: [0, 1, 2, 3, 4]
comparison:
  primary:
    - {metric: heldout_in_domain/bits_per_byte, direction: lower, tolerance: 0.02}
    - {metric: mean_hill_alpha, tolerance: 0.1}
# The main effects are measured under a second optimiser too, to see whether they hold.
grid:
  optimizer:
    key: training.optimizer
    values: [adamw, muon]
    conditions: ${unless_dropped:repetition,frequency}
