"""Instruction data that is made from a seed, and that a very small model can learn."""
