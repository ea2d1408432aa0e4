"""All that knows a compute node: its cgroups, its GPUs, and which job has them. It asks Slurm nothing."""
