"""From checkpoints to scores: `preparation` freezes a benchmark, and `evaluation` scores it."""
