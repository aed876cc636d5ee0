"""Fits the step-time model to a site's own measurements."""
