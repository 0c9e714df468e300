"""From text to what each run trains on: sources, a pool of tokens, and one corpus a run."""
