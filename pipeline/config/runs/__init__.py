"""The table of runs: what the user writes, its expansion, and what is read from it."""
