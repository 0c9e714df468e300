# `shadows configure` and `dvc exp run -S` compose this folder into params.yaml.
defaults:
  - _self_
  - source: sotu
  - pool: default
  - decontamination: default
  - model: default
  - training: default
  - tuning: default
  - instructions: default
  - benchmarks: default
  - comparison: default
  - launcher: default
  - launcher/slurm: default
  - benchmark_shadows/files  # every file in conditions/ and follow_ups/
  - preset: laptop
  - ladder: null  # laptop or gpu: a grid of sizes, for `shadows forecast`
  - benchmark_shadows/overrides  # those stored by `shadows configure`

# Each condition runs once with each seed.
seeds: [0, 1, 2]
# Keep finished runs even if a release changes what training computes. The audit records it.
keep_runs: false
# The real run that these runs stand for. Sources shrink, so that each is repeated as it is there.
target:
  tokens: null  # such as 2e12; null: no source shrinks, and none is repeated unasked
  sizes: {}     # real tokens by source or domain, where the pool has only a sample: {source: 1.5e13}

# Generated: the runs that dvc.yaml loops over, and what params.yaml was composed from.
matrix: ${study_matrix:}
conf_fingerprint: ${conf_fingerprint:}
