"""Faster or leaner forms of a model's own operations."""
