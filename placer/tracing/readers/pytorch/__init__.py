"""Reads PyTorch's profiler traces, execution traces and flight-recorder dumps."""
