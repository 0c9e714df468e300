"""The `train` stage, and what it gives the trainer: a start, prefixes, a probe and trackers."""
