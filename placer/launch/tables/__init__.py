"""Hostfiles and tables of a placement: writing them, and reading them back."""
