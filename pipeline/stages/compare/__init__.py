"""The `compare` stage, and its readers of a study's own and imported runs."""
