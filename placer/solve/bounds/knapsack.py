"""The cheapest way to share units among nested groups, given a cost for each size at each level."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from placer.arrays import Floats, Ints
from placer.solve.control import SearchControl
from placer.solve.problem.partition import Bins

_log = logging.getLogger(__name__)

_MOST_ROOT_WORK = 1_000_000_000

# For each level and group: the least cost, at the levels below, of holding 0, 1, 2... units.
InnerCosts = list[list[Floats]]


def share_out(
    bins: Bins, capacity: Ints, units: int, size_costs: Sequence[Floats], control: SearchControl
) -> tuple[float, InnerCosts]:
    """Return the least total and the inner costs. Like groups share an array, and so an `id`."""
    totals = bins.totals(capacity)
    spare = int(capacity.sum()) - units
    nothing = {int(size): np.zeros(min(size, units) + 1) for size in np.unique(totals[0])}
    inner = [[nothing[int(size)] for size in totals[0]]]
    for level, children in enumerate(bins.children):
        own = {id(curve): curve + size_costs[level][: len(curve)] for curve in inner[level]}
        families = [sorted(children, key=lambda g: totals[level][g]) for children in children]
        parts = [[own[id(inner[level][child])] for child in family] for family in families]
        if level + 1 == bins.levels:
            break
        combined: dict[tuple[int, ...], Floats] = {}
        keys = [tuple(map(id, curves)) for curves in parts]
        for key, curves in zip(keys, parts, strict=True):
            if key not in combined:
                combined[key] = _combine(curves, units, spare, control)
        inner.append([combined[key] for key in keys])
    if not is_affordable(int(capacity.sum()), units):
        _log.debug("Too many ways to share out %d units; using the weaker, convex bound", units)
        return _convex_total(parts[0], units), inner
    return float(_combine(parts[0], units, spare, control)[units]), inner


def outside_costs(
    kinds: Sequence[tuple[Floats, int]], parent: Floats, control: SearchControl
) -> list[Floats]:
    """Return, for one group of each kind, the least cost of all else by the units that it holds.

    A kind is a cost by size and a number of groups. `parent` costs the units that all hold.
    """
    # The places that the parent leaves empty are one more group, so that the total is fixed.
    units, empty = len(parent) - 1, parent[::-1]
    empty = empty[: np.flatnonzero(np.isfinite(empty))[-1] + 1]
    spare = sum((len(curve) - 1) * count for curve, count in kinds) + len(empty) - 1 - units
    after = [empty]
    for curve, count in reversed(kinds[1:]):
        after.append(_combine([after[-1], *[curve] * count], units, spare, control))
    found, before = [], np.zeros(1)
    for (curve, count), rest in zip(kinds, reversed(after), strict=True):
        before = _combine([before, *[curve] * (count - 1)], units, spare, control)
        # by_held[n] is what the later kinds cost when this one and the earlier ones hold n.
        by_held = np.full(units + len(curve), np.inf)
        by_held[units + 1 - len(rest) : units + 1] = rest[::-1]
        sums = (before + by_held[size : size + len(before)] for size in range(len(curve)))
        found.append(np.array([total.min() for total in sums]))
        before = _combine([before, curve], units, spare, control)
    return found


def is_affordable(capacity: int, units: int) -> bool:
    """Say whether every way to share the units among this many places can be tried."""
    return capacity * min(units, capacity - units) <= _MOST_ROOT_WORK


def _combine(curves: list[Floats], units: int, spare: int, control: SearchControl) -> Floats:
    """Take the min-plus convolution, skipping sizes that leave over `spare` places empty."""
    total, first, capacity = np.zeros(1), 0, 0
    for curve in curves:
        control.check()
        capacity += len(curve) - 1
        skipped = max(0, len(curve) - 1 - spare)
        short, long = sorted((total, curve[skipped:]), key=len)
        total = np.full(len(short) + len(long) - 1, np.inf)
        for at, value in enumerate(short):
            window = total[at : at + len(long)]
            np.minimum(window, long + value, out=window)
        first += skipped
        start = max(first, min(capacity - spare, units))
        total, first = total[start - first : units + 1 - first], start
    return np.concatenate([np.full(first, np.inf), total])


def _convex_total(curves: list[Floats], units: int) -> float:
    """Return a weaker total for huge problems: each group picks its size at one unit price."""
    distinct = {id(curve): curve for curve in curves}
    counts = np.array(list(Counter(map(id, curves)).values()))
    high = 2 * max(float(abs(curve[np.isfinite(curve)]).max()) for curve in distinct.values())
    low, best = -high, -np.inf
    for _ in range(60):
        price = (low + high) / 2
        net = [curve - price * np.arange(len(curve)) for curve in distinct.values()]
        best = max(best, price * units + float(counts @ [curve.min() for curve in net]))
        too_few = counts @ [curve.argmin() for curve in net] < units
        low, high = (price, high) if too_few else (low, price)
    return best
