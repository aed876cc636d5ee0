"""Reads the workloads that AICB generates."""
