"""Reads Kubernetes nodes, pods and topology objects."""
