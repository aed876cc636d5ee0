"""Replaces the failed hosts of a placement, and chooses spares ahead of failures."""
