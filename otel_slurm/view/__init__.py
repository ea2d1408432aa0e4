"""A snapshot as its readers see it: grouped, with what is idle worked out, and without what is excluded."""
