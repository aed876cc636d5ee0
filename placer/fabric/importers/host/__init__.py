"""Reads the files that describe the GPUs and NICs of one host."""
