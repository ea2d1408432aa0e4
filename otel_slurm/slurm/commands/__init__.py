"""The backend that runs Slurm's own commands and reads their text."""
