"""How other jobs' traffic slows a link. Plans, estimates and replays all use these rules."""

import numpy as np

from placer.arrays import Floats


def left_beside(capacity: Floats, others_share: Floats) -> Floats:
    """Return what a job gets of a capacity of which other jobs use this share on average.

    A light neighbour takes its mean rate away, and k that never pause leave 1 / (k + 1).
    """
    return capacity / (1 + others_share)


def slowdown_by_priority(weighted_share: Floats, sent_share: Floats, outside: Floats) -> Floats:
    """Return how many times longer each link takes beside the other jobs of a replay.

    `weighted_share` is their load, weighted by their priority over this job's, and `sent_share`
    is their plain load. `outside` is the load from beyond the replay, which link times include.
    """
    # Whatever their weights, the others take no more than they send.
    sent = np.clip(sent_share, 0, 1 - 1e-12)
    return 1 + left_beside(np.minimum(weighted_share, sent / (1 - sent)), outside)
