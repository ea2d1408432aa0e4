"""The generated history that `report --demo` shows."""
