"""Small tools that know nothing of Slurm or of metrics."""
