"""Other ways to place a job, to compare with.

To add one, write a file with a function that takes a `SchedulerRequest` and yields placements, and
name that function in `registry._BASELINES`.
"""
