# A share of the tokens comes from a benchmark's training split, in the benchmark's own format.
label: Aligned
data:
  - {op: align, benchmark: facts, share: 0.1}
window: [0.0, 1.0]
compare_to: coverage
