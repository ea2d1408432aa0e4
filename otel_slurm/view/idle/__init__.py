"""The rules of what is idle.

`claims` adds to each node what jobs and reservations hold of it. `access` decides what a partition's next job
could have of the rest. `resources` then splits each resource into its states.
"""
