"""The search for traffic that is no grid of stages and replicas."""
