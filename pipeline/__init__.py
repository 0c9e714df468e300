"""Wiring: configuration, stages, the command line and Slurm."""
