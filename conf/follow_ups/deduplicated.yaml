# Of each prompt's examples after the first, most go. Unused examples with other prompts refill.
label: De-duplicated
data:
  - op: remove_repeated_prompts
    fraction: ${tuning.removed_fraction}
compare_to: duplicated
