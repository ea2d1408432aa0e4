"""All that knows how Slurm answers. It turns replies into the records of `model`."""
