"""Whether a gain on a benchmark is a leak, a matter of wording, or paid for in breadth."""
