"""Doing to a whole corpus what a condition did to the study's sample of it."""
