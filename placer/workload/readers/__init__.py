"""Reads model configs and traffic tables, one module per format."""
