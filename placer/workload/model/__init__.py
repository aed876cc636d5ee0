"""A model's shape, and the arithmetic and memory that follow from it."""
