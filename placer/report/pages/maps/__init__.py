"""The map of a placement on its fabric."""
