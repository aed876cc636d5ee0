"""Turns a tiling into a layout: lays the tiles along the rows, so that their rows line up."""

import numpy as np

from placer.arrays import Ints
from placer.solve.problem.grid import Grid
from placer.solve.problem.partition import Bins

_ORDERS_KEPT = 32


def stack(grid: Grid, bins: Bins, tiling: list[dict[int, Ints]]) -> Ints:
    """Return each unit's group at the tiling's lowest level."""
    label = np.zeros((grid.rows, grid.columns), dtype=np.int64)

    def lay(depth: int, parent: int, front: Ints) -> None:
        tiles = tiling[depth]
        children = bins.children[bins.levels - 1 - depth][parent].tolist()
        groups = [group for group in children if tiles[group].any()]
        for at in _best_order(np.array([tiles[group] for group in groups]), front):
            end = front + tiles[groups[at]]
            if depth + 1 < len(tiling):
                lay(depth + 1, groups[at], front)
            else:
                for row, first, last in zip(label, front, end, strict=True):
                    row[first:last] = groups[at]
            front = end

    lay(0, 0, np.zeros(grid.rows, dtype=np.int64))
    return label[grid.row, grid.column]


def _best_order(tiles: Ints, front: Ints) -> list[int]:
    """Order tiles by a beam search, so that few rungs are cut beyond those that their shapes cut.

    `front` is the column at which each row starts. Among equal orders a level front is better.
    """
    count = len(tiles)
    orders, is_laid = np.zeros((1, 0), dtype=np.int64), np.zeros((1, count), dtype=bool)
    fronts, lost = front[None], np.zeros(1, dtype=np.int64)
    for _ in range(count):
        order, tile = np.nonzero(~is_laid)
        first, last = fronts[order], fronts[order] + tiles[tile]
        shared = np.minimum(last[:, 1:], last[:, :-1]) - np.maximum(first[:, 1:], first[:, :-1])
        possible = np.minimum(tiles[:, 1:], tiles[:, :-1])[tile]
        total = lost[order] + (possible - shared.clip(min=0)).sum(axis=1)
        ranked = np.lexsort((abs(np.diff(last)).sum(axis=1), total))[: 8 * _ORDERS_KEPT]
        distinct = np.unique(last[ranked], axis=0, return_index=True)[1]
        kept = ranked[np.sort(distinct)[:_ORDERS_KEPT]]
        orders, is_laid = np.c_[orders[order[kept]], tile[kept]], is_laid[order[kept]]
        is_laid[np.arange(len(kept)), tile[kept]] = True
        fronts, lost = last[kept], total[kept]
    return list(orders[0].tolist())
