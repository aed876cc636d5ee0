"""Paths for the regular part of a Clos fabric, by edge colouring, from the leaves upwards.

Flows are edges from the switch that they leave to the switch that they reach, and colours are the
switches above. Each switch's flows are cut into groups with one flow per colour, so its parents
get equal numbers of flows, to within one, and a like mix of sizes.
"""

import functools

import numpy as np

from placer.arrays import Ints, components, starts
from placer.fabric.switches import Switches
from placer.score.links import pinned_kernels as kernels


class _Uplinks:
    """Each switch's parents, and the bundle of live cables to each of them."""

    def __init__(self, switches: Switches) -> None:
        wires, count = switches.physical, int(switches.copies.sum())
        rise = wires.tier[wires.upper] - wires.tier[wires.lower]
        live = np.flatnonzero(switches.cable_forwards & (rise == 1))
        lower, upper = wires.lower[live], wires.upper[live]
        # Spines that share cores get the same colour in every pod, whatever their names.
        plane = np.zeros_like(live)
        for tier in range(1, wires.tiers):
            above, into = wires.tier[lower] >= tier, wires.tier[upper] == tier
            plane[into] = components(count, lower[above], upper[above])[upper[into]]
        order = np.lexsort((upper, plane, lower))
        self.cable, lower, upper = live[order], lower[order], upper[order]
        self.first_cable = np.flatnonzero(np.diff(lower * count + upper, prepend=-1))
        self.width = np.diff(self.first_cable, append=len(live))
        self.parent = upper[self.first_cable]
        self.parents = np.bincount(lower[self.first_cable], minlength=count)

    def climb(self, switch: Ints, colour: Ints) -> tuple[Ints, Ints]:
        """Return the cable that each flow takes, and the parent that it reaches."""
        bundle = starts(self.parents)[switch] + colour
        nth = _count_off(bundle, len(self.width)) % self.width[bundle]
        return self.cable[self.first_cable[bundle] + nth], self.parent[bundle]

    def groups(self, switch: Ints) -> tuple[Ints, int]:
        """Return where each flow's group begins in a table of a cell per colour, and its size."""
        cells = np.bincount(switch, minlength=len(self.parents)) + self.parents
        nth = _count_off(switch, len(cells))
        return starts(cells)[switch] + nth - nth % self.parents[switch], int(cells.sum())


_uplinks_of = functools.lru_cache(maxsize=2)(_Uplinks)


def coloured_paths(switches: Switches, src: Ints, dst: Ints, length: Ints) -> Ints:
    """Route each flow between two physical leaves: a row of `length` directed cables, then -1.

    The whole row is -1 if the two ends are wired differently. Give the largest flows first.
    """
    uplinks, cables = _uplinks_of(switches), len(switches.link_of_cable)
    paths = np.full((len(src), int(length.max())), -1)
    flow, has_met = np.arange(len(src)), np.zeros(len(src), dtype=np.bool_)
    for tier in range(paths.shape[1] // 2):
        colours = uplinks.parents[src]
        goes_on = (colours == uplinks.parents[dst]) & (colours > 0) & (length > 2 * tier + 1)
        if not goes_on.all():
            flow, src, dst, length, colours = (
                part[goes_on] for part in (flow, src, dst, length, colours)
            )
        (left, lefts), (right, rights) = uplinks.groups(src), uplinks.groups(dst)
        colour = np.empty_like(flow)
        kernels.colour_edges(left, right + lefts, colours, np.full(lefts + rights, -1), colour)
        (up, src), (down, dst) = uplinks.climb(src, colour), uplinks.climb(dst, colour)
        paths[flow, tier], paths[flow, length - 1 - tier] = up, down + cables
        has_met[flow] = (src == dst) & (length == 2 * tier + 2)
    paths[~has_met] = -1
    return paths


def _count_off(labels: Ints, size: int) -> Ints:
    result = np.empty_like(labels)
    kernels.count_off(labels, np.zeros(size, dtype=np.int64), result)
    return result
