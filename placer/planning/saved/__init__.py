"""Writes a plan to plan.json, and reads it back."""
