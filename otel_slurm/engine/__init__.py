"""Runs families on a snapshot and keeps the result within the series budget. It knows no family by name."""
