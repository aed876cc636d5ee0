"""Decides whether a plan is worth using, says why, and tries what could change the answer."""
