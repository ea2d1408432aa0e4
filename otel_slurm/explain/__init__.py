"""Tells a user what happened to one job, and why it waits."""
