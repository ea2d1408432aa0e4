"""The backend that asks slurmrestd."""
