"""Reads or generates job histories, and gives each job a model."""
