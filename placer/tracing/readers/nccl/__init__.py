"""Reads NCCL's debug log and the records of its Inspector plugin."""
