"""From what a model says of each item to scores with standard errors."""
