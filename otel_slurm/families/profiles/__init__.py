"""Other tools' series under their own names, out of the same snapshot."""
