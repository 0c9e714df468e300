"""The `instructions` stage, and what it gives later ones."""
