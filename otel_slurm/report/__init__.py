"""`otel-slurm report`: sums over a past period, straight from accounting. Start at build.py."""
