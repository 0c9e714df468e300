"""Pure functions on texts and tokens: words, near duplicates and statistics."""
