"""The source that asks slurmrestd."""
