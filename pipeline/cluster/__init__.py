"""Running the stages of the DVC graph side by side: on Slurm, or on one machine."""
