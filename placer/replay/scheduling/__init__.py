"""Cluster policies: when a job starts, and whether it is evicted or moved."""
