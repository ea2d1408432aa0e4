"""Writes a report for a terminal, as CSV, as JSON or as HTML."""
