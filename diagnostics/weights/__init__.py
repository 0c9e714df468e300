"""Spectra of weight matrices, and their changes, from any checkpoint."""
