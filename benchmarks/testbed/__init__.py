"""Measures the torchrun plug-in on real packets: `python -m benchmarks.testbed`."""
