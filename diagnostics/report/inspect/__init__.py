"""The page of `shadows inspect`, and its sections."""
