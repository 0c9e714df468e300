# The case study's control: instruction data as it is, in which a few prompts dominate.
label: Duplicated
compare_to: null
