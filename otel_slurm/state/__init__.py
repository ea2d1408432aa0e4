"""What outlasts a restart: one SQLite file with history's place, the counters and the unsent requests."""
