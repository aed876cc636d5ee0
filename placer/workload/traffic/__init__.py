"""A job's communication: calls, collectives and the traffic matrix that they lower to."""
