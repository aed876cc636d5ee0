"""The event loop of a replay, and the cluster that it simulates."""
