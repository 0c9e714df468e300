"""Scores and labels that lie in other files than the text, and become fields of its records."""
