"""Arranges a fabric's hosts as cells, in leaf groups, in pods."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from placer.arrays import Floats, Ints, members_of, occurrence, relabel, starts, sum_by
from placer.fabric.graph import Fabric
from placer.report.pages import aggregation
from placer.report.pages.svg import WIDTH

MOST_CELLS = 4096
_MOST_GROUPS, _MOST_PODS = 2048, 256
_MOST_IDLE_PODS = 4  # more would bury the job
_PITCHES = (36, 28, 22, 18, 16, 14, 12, 11, 10, 9, 8, 7, 6)
_WANTED_HEIGHT = 760
_POD_PADDING, _POD_TITLE, _POD_GAP, _POD_LEAST_WIDTH = 5, 15, 6, 52

Size = tuple[float, float]
Box = tuple[float, float, float, float]  # x, y, width, height


@dataclass(frozen=True, eq=False)
class MapLayout:
    cell_of_host: Ints  # -1 in a hidden pod
    hosts_per_cell: int  # at most
    shows_groups: bool
    corners: list[Size]  # of each cell
    pitch: int
    pods: dict[int, Box]  # none if only one exists
    hidden_pods: int
    height: float

    def total(self, by_host: Ints) -> Floats:
        """For each cell, over its hosts."""
        shown = self.cell_of_host >= 0
        return sum_by(self.cell_of_host[shown], by_host[shown].astype(np.float64), 0)


def pod_of_host(fabric: Fabric) -> Ints:
    """Hosts that meet at a spine share a pod."""
    pods: Ints = fabric.host_groups[min(1, len(fabric.host_groups) - 1)]
    return pods


def lay_out(fabric: Fabric, used: Sequence[int]) -> MapLayout:
    """A large fabric gets several hosts to a cell, and loses a level that has too many parts."""
    pod = pod_of_host(fabric)
    idle_pods = np.setdiff1d(pod, pod[list(used)])
    hidden = idle_pods if len(idle_pods) > _MOST_IDLE_PODS else idle_pods[:0]
    hosts = np.flatnonzero(~np.isin(pod, hidden))
    pod_numbers, pod = np.unique(pod[hosts], return_inverse=True)
    if len(pod_numbers) + len(hidden) == 1 or len(pod_numbers) > _MOST_PODS:
        pod_numbers, pod = pod_numbers[:0], np.zeros_like(pod)
    group = relabel(fabric.host_groups[0][hosts])
    shows_groups = bool(group.max() < _MOST_GROUPS)
    block = relabel(pod * len(pod) + group * shows_groups)
    per_cell = aggregation.per_cell(len(block), MOST_CELLS)
    cells = -(-np.bincount(block) // per_cell)
    cell_of_host = np.full(len(fabric.hosts), -1)
    cell_of_host[hosts] = starts(cells)[block] + occurrence(block) // per_cell
    blocks_of_pod = members_of(pod[np.unique(block, return_index=True)[1]])
    tried = {
        x: _arrange(cells.tolist(), blocks_of_pod, bool(len(pod_numbers)), x) for x in _PITCHES
    }
    fitting = [x for x, (*_, height) in tried.items() if height <= _WANTED_HEIGHT]
    # Large squares, but not at the price of rows that are left half empty.
    pitch = max(fitting, key=lambda x: x**3 / tried[x][-1], default=_PITCHES[-1])
    corners, pods, height = tried[pitch]
    frames = dict(zip(pod_numbers.tolist(), pods, strict=False))
    return MapLayout(
        cell_of_host, per_cell, shows_groups, corners, pitch, frames, len(hidden), height
    )


def _arrange(
    cells: list[int], blocks_of_pod: list[Ints], has_pods: bool, pitch: int
) -> tuple[list[Size], list[Box], float]:
    padding, title = _POD_PADDING * has_pods, _POD_TITLE * has_pods
    room = WIDTH - 2 * padding
    # Blocks of one height line up, whatever their widths.
    rows = 1 << int(math.log2(max(cells)) / 2)
    columns = [min(-(-count // rows), room // pitch) for count in cells]
    sizes = [(x * pitch, -(-count // x) * pitch) for count, x in zip(cells, columns, strict=True)]
    gap = max(4, pitch // 2)
    inside = [_flow([sizes[block] for block in blocks], room, gap) for blocks in blocks_of_pod]
    pod_sizes = [
        (max(width + 2 * padding, _POD_LEAST_WIDTH), height + padding + title)
        for _, (width, height) in inside
    ]
    pod_corners, (_, height) = _flow(pod_sizes, WIDTH, _POD_GAP)
    origin = {
        block: (pod_x + padding + x, pod_y + title + y)
        for (pod_x, pod_y), blocks, (places, _) in zip(
            pod_corners, blocks_of_pod, inside, strict=True
        )
        for block, (x, y) in zip(blocks.tolist(), places, strict=True)
    }
    corners = [
        (origin[block][0] + at % across * pitch, origin[block][1] + at // across * pitch)
        for block, (count, across) in enumerate(zip(cells, columns, strict=True))
        for at in range(count)
    ]
    pods = [(*corner, *size) for corner, size in zip(pod_corners, pod_sizes, strict=True)]
    return corners, pods, height


def _flow(sizes: Sequence[Size], room: float, gap: float) -> tuple[list[Size], Size]:
    """Boxes set like words in lines: their corners, and the size of all."""
    corners: list[Size] = []
    x = y = right = bottom = 0.0
    for width, height in sizes:
        if x and x + width > room:
            x, y = 0, bottom + gap
        corners.append((x, y))
        right, bottom, x = max(right, x + width), max(bottom, y + height), x + width + gap
    return corners, (right, bottom)
