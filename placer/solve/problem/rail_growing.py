"""Lines up rails slot by slot, each as well as those before it allow. Quick, but with no proof."""

import heapq
from collections import Counter
from collections.abc import Iterator

import numpy as np

from placer.arrays import Bools, Floats, Ints, members_of, starts, sum_by
from placer.solve.problem.partition import merge_edges

Wishes = tuple[Ints, Ints, Floats]  # two ranks, and the bytes that sharing a rail would keep on it

_MOST_SWEEPS = 4
_MOST_VISITS = 4096  # of slots, in the sweeps that improve on the first


def bytes_on_rail(rail: Ints, wishes: Wishes) -> float:
    return float(wishes[2][rail[wishes[0]] == rail[wishes[1]]].sum())


def grow_rails(
    lane: Ints, slot: Ints, in_order: Ints, offers: dict[int, Counter[int]], wishes: Wishes
) -> Ints | None:
    """Give each rank a rail, the same throughout a lane; None at a dead end."""
    from placer.solve.exact.rail_models import assign_rails

    a, b, size = _both_ways(*wishes)
    first_wish = np.searchsorted(slot[a], np.arange(slot.max() + 2))
    rails, slots = max(max(offered) for offered in offers.values()) + 1, members_of(slot)
    rail = np.full(lane.max() + 1, -1)

    def settle(at: int, is_loose: Bools) -> bool:
        ranks, own = slots[at], slice(first_wish[at], first_wish[at + 1])
        left = offers[len(ranks)] - Counter(rail[lane[ranks[~is_loose]]].tolist())
        cell = (a[own] - ranks[0]) * (rails + 1) + rail[lane[b[own]]] + 1
        gains = sum_by(cell, size[own], len(ranks) * (rails + 1)).reshape(len(ranks), -1)[:, 1:]
        loose = ranks[is_loose]
        usual = np.where(rail[lane[loose]] < 0, in_order[loose], rail[lane[loose]])
        rail[lane[loose]] = assign_rails(gains[is_loose], usual, np.array(list(left.elements())))
        return not Counter(rail[lane[ranks]].tolist()) - offers[len(ranks)]

    # A slot that wishes for nothing and shares no lane keeps its order.
    is_single = np.bincount(lane)[lane] == 1
    is_tied = np.bincount(slot, ~is_single) + np.diff(first_wish) > 0
    rail[lane[~is_tied[slot]]] = in_order[~is_tied[slot]]
    order = [at for at in _heaviest_first(len(slots), slot[a], slot[b], size) if is_tied[at]]
    if not all(settle(at, rail[lane[slots[at]]] < 0) for at in order):
        return None
    for _ in range(min(_MOST_SWEEPS, _MOST_VISITS // max(len(order), 1))):
        before = rail.copy()
        for at in order:
            settle(at, is_single[slots[at]])
        if np.array_equal(before, rail):
            break
    return rail[lane]


def _both_ways(a: Ints, b: Ints, size: Floats) -> Wishes:
    """List each edge from both of its ends, sorted by the first."""
    a, b, (size,) = merge_edges(a, b, size[None])
    order = np.argsort(np.append(a, b), kind="stable")
    return np.append(a, b)[order], np.append(b, a)[order], np.tile(size, 2)[order]


def _heaviest_first(count: int, a: Ints, b: Ints, size: Floats) -> Iterator[int]:
    """Yield the slots, taking next the one with the heaviest edge to those before it."""
    a, b, size = _both_ways(a, b, size)
    first = starts(np.bincount(a, minlength=count + 1))
    pull, waiting = np.zeros(count), [(-0.0, at) for at in range(count)]
    while waiting:
        _, at = heapq.heappop(waiting)
        if pull[at] == np.inf:
            continue
        pull[at] = np.inf
        yield at
        others, weights = b[first[at] : first[at + 1]], size[first[at] : first[at + 1]]
        others, weights = others[rises := weights > pull[others]], weights[rises]
        pull[others] = weights
        for entry in zip((-weights).tolist(), others.tolist(), strict=True):
            heapq.heappush(waiting, entry)
