"""Makes, scores, saves, repairs and verifies plans."""
