"""Placement policies: which GPUs a job gets in a replay."""
