"""Where on held-out text an effect lies."""
