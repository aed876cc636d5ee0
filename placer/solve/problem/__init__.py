"""Turns a workload and a fabric into a graph partitioning problem that keeps the hard rules."""
