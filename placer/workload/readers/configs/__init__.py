"""Reads a job as its framework is given it, one module per framework."""
