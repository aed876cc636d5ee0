"""Scores a placement, whoever made it."""
