"""One file for each subject of a report. Each takes the runs in batches, and ends by making a table."""
