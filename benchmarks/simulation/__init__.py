"""Replays placer's flows and routes in SimGrid; see docs/concepts/evidence.md."""
