"""Routes traffic, and finds the load on every link."""
