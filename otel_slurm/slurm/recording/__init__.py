"""Slurm's raw replies in a file: its format, replay, and what is taken out before it is saved."""
