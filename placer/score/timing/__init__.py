"""Every model of time. Each gives `WireTimes`, and only `step_breakdown` makes a step of those.

- `phases`: a placed job, on its real routes. This is the one that a score reports.
- `in_order`: a job that has no placement yet, with no switch in the way.
- `collective`: one collective with the fabric to itself, as nccl-tests runs it.
- `link_use`: a placed job in a replay, timed again as other jobs come and go.

The annealer in `solve/search/contention.py` steers by a smooth estimate of its own. That estimate
is never reported, and each layout that it finds is scored by `phases`.
"""
