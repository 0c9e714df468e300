# As many examples go, but at random: this tells "fewer duplicates" from "new data".
label: Random removal
data:
  - op: remove_at_random
    fraction: ${tuning.removed_fraction}
compare_to: duplicated
