"""One reading at a glance, as the small records that `once` prints and the status page shows.

They refer to no job, node or snapshot, so the agent can keep them from one reading to the next.
"""
