"""The families of `otel-slurm node`."""
