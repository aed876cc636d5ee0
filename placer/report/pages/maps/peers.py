"""Which cells of a map exchange traffic, in a form that stays small for an all-to-all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from placer.arrays import Ints, sum_by
from placer.report.pages.drawing.cells import tip_gigabytes
from placer.workload.traffic.matrix import KINDS, Traffic


class Peers(NamedTuple):
    """Each cell's peers and loads. Equal ones are stored once, as for the cells of an EP group."""

    # A circle is a cell and its peers in one kind of traffic: first cell, count, first, count...
    circles: list[tuple[int, ...]]
    # For each distance, the GB of each kind that pass both ways.
    loads: list[tuple[str, ...]]
    # For each cell with peers: its load, then its circles.
    of_cell: dict[int, list[int]]


def find_peers(traffic: Traffic, cell_of_rank: Ints, parts: Sequence[Ints]) -> Peers:
    """Find the cells that each cell exchanges traffic with, and how much at each distance.

    `parts` labels the cells at each level, the smallest parts first. The distance between two
    cells is the first level at which they share a part.
    """
    cells, kinds, distances = int(cell_of_rank.max()) + 1, len(KINDS), len(parts) + 1
    src, dst = cell_of_rank[traffic.src], cell_of_rank[traffic.dst]
    apart = src != dst
    src, dst, kind = src[apart], dst[apart], traffic.kind[apart]
    both_ways = [(one * kinds + kind) * cells + other for one, other in ((src, dst), (dst, src))]
    links, link = np.unique(np.concatenate(both_ways), return_inverse=True)
    size = sum_by(link, np.tile(traffic.bytes[apart], 2), len(links))
    cell, kind, peer = np.unravel_index(links, (cells, kinds, cells))
    distance = np.full(len(links), len(parts))
    for level, part in reversed(list(enumerate(parts))):
        distance[part[cell] == part[peer]] = level
    totals = sum_by((cell * distances + distance) * kinds + kind, size, cells * distances * kinds)
    by_cell = totals.reshape(cells, distances, kinds).tolist()

    circles: dict[tuple[int, ...], int] = {}
    loads: dict[tuple[str, ...], int] = {}
    of_cell: dict[int, list[int]] = {}
    firsts = np.flatnonzero(np.diff(links // cells, prepend=-1))
    for own, others in zip(cell[firsts].tolist(), np.split(peer, firsts)[1:], strict=True):
        if own not in of_cell:
            of_cell[own] = [loads.setdefault(tuple(map(_in_words, by_cell[own])), len(loads))]
        circle = _runs(sorted([own, *others.tolist()]))
        of_cell[own].append(circles.setdefault(circle, len(circles)))
    return Peers(list(circles), list(loads), of_cell)


def _in_words(bytes_by_kind: Sequence[float]) -> str:
    sizes = zip(KINDS, bytes_by_kind, strict=True)
    return ", ".join(f"{kind} {tip_gigabytes(size):,.10g}" for kind, size in sizes if size)


def _runs(cells: Sequence[int]) -> tuple[int, ...]:
    runs: list[int] = []
    for cell in cells:
        if runs and runs[-2] + runs[-1] == cell:
            runs[-1] += 1
        else:
            runs += [cell, 1]
    return tuple(runs)
