# The paper's condition D: text whose rare patterns are gone, and then diverse text.
label: Frequency (D)
data:
  - {op: replace_rare_words, keep: 0.8}
window: [0.0, 0.5]
compare_to: coverage
