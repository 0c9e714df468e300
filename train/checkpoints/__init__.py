"""What a run writes to go on from, and the store of prefixes that runs share."""
