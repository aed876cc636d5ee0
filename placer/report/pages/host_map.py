"""Draws placements on the hosts of their fabric, and gathers what hovering shows."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from markupsafe import Markup

from placer.arrays import Floats, Ints, members_of, occurrence, sum_by
from placer.errors import some
from placer.fabric.graph import Fabric
from placer.fabric.hostlist import compress
from placer.report.figures import printable, shortened
from placer.report.pages.aggregation import tip_gigabytes
from placer.report.pages.colourings import Colouring, span
from placer.report.pages.map_layout import MapLayout, pod_of_host
from placer.report.pages.svg import add, drawing, markup
from placer.score.paths import Paths
from placer.workload.matrix import KINDS

MOST_PEERS = 8
_LEAST_SHARE = 0.25  # of a cell's height, so that one rank on a host can be seen
_BUSY_INSET = 0.18


class HostMap(NamedTuple):
    drawing: Markup
    # For each cell with ranks: lines about them, the heaviest peers, and how many more there are.
    jobs: dict[int, tuple[str, list[tuple[int, str, float]], int]]
    marks: dict[int, str]


def cell_facts(fabric: Fabric, layout: MapLayout) -> dict[str, Any]:
    """What holds for a cell under any placement, as a list for each fact."""
    hosts = members_of(layout.cell_of_host + 1)[1:]
    first = np.array([members[0] for members in hosts])
    names = (compress(fabric.hosts[host] for host in members) for members in hosts)
    groups = fabric.host_groups[0][first].tolist() if layout.shows_groups else None
    return {
        "names": [printable(shortened(name, 48)) for name in names],
        "groups": groups,
        "pods": pod_of_host(fabric)[first].tolist() if layout.pods else None,
        "gpus": [len(members) * fabric.gpus_per_host for members in hosts],
        "free": layout.total(fabric.free.sum(axis=1)).astype(int).tolist(),
    }


def host_map(
    paths: Paths,
    layout: MapLayout,
    colourings: Sequence[Colouring],
    marks: Mapping[str, Sequence[str]],
    summary: str,
) -> HostMap:
    """`marks` gives the hosts that are "spare" or "failed"."""
    placement, fabric = paths.placement, paths.placement.fabric
    cell_of_rank = layout.cell_of_host[placement.host]
    ranks = {cell: each for cell, each in enumerate(members_of(cell_of_rank)) if len(each)}
    is_busy = ~fabric.free
    is_busy[placement.host, placement.gpu] = False
    gpus = layout.total(np.full(len(fabric.hosts), fabric.gpus_per_host))
    busy = layout.total(is_busy.sum(axis=1)) / gpus
    root = drawing(layout.height, summary, kind="map", tabindex="0")
    for at, (x, y, width, height) in layout.pods.items():
        add(root, "rect", kind="pod", x=x, y=y, width=width, height=height, rx=3)
        add(root, "text", f"pod {at}", kind="tick small", x=x + 5, y=y + 11)
    for cell, corner in enumerate(layout.corners):
        own = ranks.get(cell, cell_of_rank[:0])
        shades = " ".join(
            f"{x.key}-{_commonest(x.value[own]) // x.per_colour}" for x in colourings if len(own)
        )
        drawn = _draw_cell(root, corner, layout.pitch, shades, len(own) / gpus[cell], busy[cell])
        drawn.set("data-cell", str(cell))
    marked: dict[int, list[str]] = {}
    for mark, hosts in marks.items():
        for host in hosts:
            cell = int(layout.cell_of_host[fabric.host_index[host]])
            _draw_mark(root, mark, layout.corners[cell], layout.pitch)
            marked.setdefault(cell, []).append(
                f"{host} is a spare" if mark == "spare" else f"{host} failed"
            )
    peers = heaviest_peers(paths, cell_of_rank)
    jobs = {
        cell: (_ranks_in_words(own, colourings), *peers.get(cell, ([], 0)))
        for cell, own in ranks.items()
    }
    return HostMap(markup(root), jobs, {cell: some(x) for cell, x in marked.items()})


def _commonest(values: Ints) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def _draw_cell(
    root: Element, corner: tuple[float, float], pitch: int, shades: str, used: float, busy: float
) -> Element:
    """The job fills a cell from the bottom and others from the top, by their shares of GPUs."""
    (x, y), side = corner, pitch - (1 if pitch < 18 else 2)
    if used == 1 or not (used or busy):
        return add(root, "rect", kind=shades or "free", x=x, y=y, width=side, height=side)
    group = add(root, "g")
    add(group, "rect", kind="reach" if busy == 1 else "free", x=x, y=y, width=side, height=side)
    if busy:
        # Some colours look grey to some eyes, so busy hosts are smaller too.
        inset, inner = side * _BUSY_INSET, side * (1 - 2 * _BUSY_INSET)
        add(group, "rect", kind="busy", x=x + inset, y=y + inset, width=inner, height=inner * busy)
    if used:
        height = side * max(used, _LEAST_SHARE)
        add(group, "rect", kind=shades, x=x, y=y + side - height, width=side, height=height)
    return group


def _draw_mark(root: Element, mark: str, corner: tuple[float, float], pitch: int) -> None:
    x, y, reach = corner[0] + (pitch - 1) / 2, corner[1] + (pitch - 1) / 2, pitch * 0.28
    if mark == "spare":
        add(root, "circle", kind="mark", cx=x, cy=y, r=reach)
    else:
        cross = f"M{x - reach:g} {y - reach:g}l{2 * reach:g} {2 * reach:g}m0 {-2 * reach:g}"
        add(root, "path", kind="mark", d=f"{cross}l{-2 * reach:g} {2 * reach:g}")


def _ranks_in_words(ranks: Ints, colourings: Sequence[Colouring]) -> str:
    """A line for the ranks, and one for their stages and groups."""
    *groups, _ = colourings
    places = "; ".join(f"{each.title} {_runs(np.unique(each.value[ranks]))}" for each in groups)
    return f"rank{'s' * (len(ranks) > 1)} {_runs(ranks)}\n{places}".strip()


def _runs(values: Ints) -> str:
    runs = np.split(values, np.flatnonzero(np.diff(values) != 1) + 1)
    return some([span(run[0], run[-1]) for run in runs], 4)


def heaviest_peers(
    paths: Paths, cell_of_rank: Ints
) -> dict[int, tuple[list[tuple[int, str, float]], int]]:
    """For each cell: other cells, with the kinds and GB that pass both ways; and how many more."""
    traffic, cells = paths.traffic, int(cell_of_rank.max()) + 1
    src, dst = cell_of_rank[traffic.src], cell_of_rank[traffic.dst]
    apart = src != dst
    both_ways = np.concatenate([(src * cells + dst)[apart], (dst * cells + src)[apart]])
    pairs, pair = np.unique(both_ways, return_inverse=True)
    size: Floats = sum_by(pair, np.tile(traffic.bytes[apart], 2), len(pairs))
    has_kind = np.zeros((len(pairs), len(KINDS)), dtype=np.bool_)
    has_kind[pair, np.tile(traffic.kind[apart], 2)] = True
    cell, peer = np.divmod(pairs, cells)
    order = np.lexsort((-size, cell))
    counts = np.bincount(cell)
    kept = order[occurrence(cell[order]) < MOST_PEERS]
    return {
        own: (
            [
                (int(peer[at]), "+".join(np.array(KINDS)[has_kind[at]]), tip_gigabytes(size[at]))
                for at in entries
            ],
            max(0, int(counts[own]) - MOST_PEERS),
        )
        for own, entries in itertools.groupby(kept, key=lambda at: int(cell[at]))
    }
