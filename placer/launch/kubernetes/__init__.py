"""Kubernetes manifests that pin each rank to its host."""
