"""Finds the routes between leaves."""
