"""What a checkpoint has become, and whether the difference is more than noise."""
