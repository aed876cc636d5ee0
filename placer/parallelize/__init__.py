"""Chooses the parallel degrees and training settings that the user left open."""
