# @package _global_
# Minutes on two cores, with no download.
defaults:
  - override /model: laptop
  - override /training: laptop

preset: laptop
tuning:
  training: {steps: 600, batch_size: 8, learning_rate: 1.0e-3, checkpoints: []}
instructions: {examples: 120000}
# Chosen from the baseline's noise alone; docs/performance.md has the rule.
seeds: [0, 1, 2, 3, 4]
comparison:
  primary:
    - {metric: heldout_in_domain/bits_per_byte, direction: lower, tolerance: 0.02}
    - {metric: mean_hill_alpha, tolerance: 0.2}
  fine_tuning_primary:
    - {metric: "*_trained/bits_per_byte/category_mean", tolerance: 0.05}
    - {metric: mean_hill_alpha, tolerance: 0.2}
# The main effects are measured under a second optimiser too, to see whether they hold.
grid:
  optimizer:
    key: training.optimizer
    values: [adamw, muon]
    conditions: ${unless_dropped:repetition,frequency}
