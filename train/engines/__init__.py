"""Taking a step on the hardware at hand: one process, DDP or ZeRO, and the ranks that they need."""
