"""The spreading bound on what one level of groups must cut.

A group of k units parts a root from at least m - k of any m units. So if roots send flow to sets
of units within the edges' weights, the flow that must cross groups is a lower bound. Any flows
give a valid bound; the passes only look for good ones.
"""

import numpy as np

from placer.arrays import Floats, Ints
from placer.solve.control import SearchControl
from placer.solve.problem.partition import arcs_of

_PASSES = 40
_WARM_UP = 12  # passes whose flows are dropped
_SHRINK = 0.85  # of every length, after each pass
_SEAT_PACE = 0.1
_ROOTS_PER_GROUP = 16
_TREE_IN_GROUPS = 5
# Work is counted in arcs looked at.
_VERTEX_WORK = 4
_PASS_WORK = 8_000_000
_WORK_BETWEEN_CHECKS = 1_000_000


def spreading_bound(
    size: int, a: Ints, b: Ints, weight: Floats, capacity: Ints, control: SearchControl
) -> float:
    """Bound the weight between groups of these capacities, which hold `size` vertices."""
    if not weight.any() or capacity.max() >= size:
        return 0
    from placer.solve.irregular.tree_flows import send_flows

    a, b, weight = a[weight > 0], b[weight > 0], weight[weight > 0]
    first, _, head, edge = arcs_of(size, a, b)
    # The i-th largest of the groups that the vertices are in is at most seats[i].
    seats = np.sort(np.repeat(capacity, capacity))[::-1][:size]
    most = min(size, _TREE_IN_GROUPS * int(seats[0]))
    tree_work = most * (_VERTEX_WORK + len(head) // size)
    count = min(size, int(_ROOTS_PER_GROUP * size / seats.mean()), _PASS_WORK // tree_work + 1)

    random = np.random.default_rng(0)
    length, flow, sent = np.full(len(a), seats[0] ** -0.5), np.zeros(len(a)), np.zeros(size)
    seat, total = np.full(size, seats.mean()), 0.0
    for number in range(_PASSES):
        if number == _WARM_UP:
            flow[:], sent[:], total = 0, 0, 0
        roots = random.permutation(size)[:count]
        for some in np.array_split(roots, count * tree_work // _WORK_BETWEEN_CHECKS + 1):
            control.check()
            total += send_flows(first, head, edge, weight, some, seat, most, length, flow, sent)
        length *= _SHRINK
        # At worst the roots that send most are in the largest groups, so they are held to more.
        order = np.lexsort((-seat, -sent))
        seat[order] += _SEAT_PACE * (seats - seat[order])
    # The margin is for rounding.
    crossing = total * (1 - 1e-9) - float(np.sort(sent)[::-1] @ seats)
    return _best_multiple(crossing, flow, weight)


def _best_multiple(crossing: float, flow: Floats, weight: Floats) -> float:
    """Scale the flows to give the best bound, in which flow above an edge's weight is lost."""
    if crossing <= 0:
        return 0
    fullest = np.argsort(-flow / weight, kind="stable")[: np.count_nonzero(flow)]
    edge = fullest[np.searchsorted(flow[fullest].cumsum()[:-1], crossing)]
    scale = weight[edge] / flow[edge]
    return float(scale * crossing - np.maximum(scale * flow - weight, 0).sum())
