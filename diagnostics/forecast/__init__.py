"""From a ladder of small runs to each condition's value, and the better of each pair, at scale."""

#: Two sizes to fit, and one to test the fit.
FEWEST_RUNGS = 3
