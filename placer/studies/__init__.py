"""Questions that take many plans or none: compare, estimate and search."""
