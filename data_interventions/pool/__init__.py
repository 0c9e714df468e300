"""Text tokenised once, in shards that never change."""
