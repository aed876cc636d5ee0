"""Turns link loads into seconds on the wire, and those into the time of a step."""
