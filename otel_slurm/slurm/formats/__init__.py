"""Slurm's notations, which its commands and slurmrestd share: TRES, GRES, host lists, reasons."""
