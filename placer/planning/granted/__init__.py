"""Plans for a launch that is under way, on the hosts that it has been granted."""
