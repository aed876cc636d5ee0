"""Aids for network designers: sizing, cabling tables and cabling checks."""
