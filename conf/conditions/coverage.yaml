# The paper's condition A, and the baseline: each text at most once, with domains balanced.
label: Coverage (A)
data:
  - {op: dedup, method: exact}
  - {op: balance}
window: [0.0, 1.0]
compare_to: null
