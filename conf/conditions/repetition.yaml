# The paper's condition C: a small subset, ten times over, and then diverse text.
label: Repetition (C)
data:
  - {op: repeat, times: 10}
window: [0.0, 0.5]
compare_to: coverage
