"""What is taken out of a recording before it is saved."""
