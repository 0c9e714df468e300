"""Estimates, intervals and their corrections, on plain numbers."""
