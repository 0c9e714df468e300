"""Train a transformers decoder on given batches: the same run on any number of processes."""
