"""The Slurm back end: its commands, job scripts, the queue, and life inside a job."""
