"""Turns a Snapshot into series. It does no I/O, and knows neither Slurm's text nor the SDK."""
