"""Instruction data, and the removal of repeated prompts from it: the paper's case study."""
