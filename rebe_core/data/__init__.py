"""Tasks and their splits."""
