"""What `check` examines, a file for each part of the set-up."""
