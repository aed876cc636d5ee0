"""Reads a cluster's own measurements, and fits the step-time model to them."""
