"""Finds trace files, unpacks them, and hands each to its reader."""
