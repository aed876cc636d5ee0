"""Turns recipes and switch trees into switches, cables and hosts."""
