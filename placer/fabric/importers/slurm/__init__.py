"""Reads Slurm's topology files and host states."""
