"""The native metrics of a cluster, one subject in each file."""
