"""The events: the start and the end of each run and outage. Like the counters, they are a view of history."""
