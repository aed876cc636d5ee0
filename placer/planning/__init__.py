"""Plans: making, judging, saving, repairing and verifying them."""
