"""Finds layouts and a better bound from CP-SAT's tilings of the grid."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from placer.arrays import Floats, Ints, sum_by
from placer.solve.bounds.bound import Bound, tile_costs
from placer.solve.bounds.tile_menus import Menus, tile_menus
from placer.solve.problem.grid import Grid
from placer.solve.problem.partition import Bins
from placer.solve.search.layout import Builder

# The tiles that CP-SAT chooses among, and its work on each model, at an effort of 1.
_TILES_TO_PROVE, _WORK_TO_PROVE = 1500, 0.1
_TILES_TO_TRY, _WORK_TO_TRY = 400, 0.03
_MOST_TRIES, _UNITS_TRIED = 12, 25_000
# A ragged tile is hard to cut further, which the bound does not see. Tries charge for it.
_RAGGEDNESS = 4
_ORDERS_KEPT = 32


@dataclass(eq=False)
class TileSearch:
    """Hands each layout to `keep`. `beat` is the least cost so far."""

    builder: Builder
    bound: Bound
    beat: float
    keep: Callable[[Ints], object]
    effort: int = 1

    def prove(self, depth: int) -> float | None:
        """Bound every placement by the tilings of the top `depth` levels, and keep the cheapest.

        Return None if these levels have no tiles to list.
        """
        if not (menus := self._menus(self.bound, depth, _TILES_TO_PROVE)):
            return None
        # Two levels seldom tile above their menus' limit, and to look there would delay the proof.
        beat = self.beat if depth == 1 else menus.limit
        return self._solve(menus, beat, _WORK_TO_PROVE * depth**2)[0]

    def try_even_tiles(self) -> None:
        """Tile the top level again and again, learning what each tile really costs inside."""
        problem, (*lower, top) = self.builder.problem, self.bound.levels
        tries = min(_MOST_TRIES, _UNITS_TRIED // problem.size) * self.effort
        if not (tries and lower and top.priced):
            return
        tiles = replace(top.priced[0], rung_cost=top.priced[0].rung_cost * _RAGGEDNESS)
        even = tile_costs(tiles, np.zeros(tiles.rows), self.builder.control)
        menus = self._menus(replace(self.bound, levels=(*lower, even)), 1, _TILES_TO_TRY)
        seen: set[bytes] = set()
        while menus and len(seen) < tries:
            layout = self._solve(menus, self.beat, _WORK_TO_TRY)[1]
            if layout is None or layout.tobytes() in seen:
                return
            seen.add(layout.tobytes())
            menus = self._knowing(menus, layout)

    def _menus(self, bound: Bound, depth: int, most: int) -> Menus | None:
        problem, control = self.builder.problem, self.builder.control
        return tile_menus(problem, bound, depth, self.beat, most * self.effort, control)

    def _solve(self, menus: Menus, beat: float, work: float) -> tuple[float, Ints | None]:
        """Return the bound of these menus, and the layout of their cheapest tiling if any."""
        from placer.solve.exact.tiling import cheapest_tiling

        builder = self.builder
        bound, tiling = cheapest_tiling(menus, beat, work * self.effort, builder.control)
        # The bound lets small units use hosts that the builder leaves for the end.
        if not tiling or not builder.can_hold(tiling[-1], len(tiling)):
            return bound, None
        layout = builder.complete(stack(builder.grid, builder.problem.bins, tiling), len(tiling))
        self.keep(layout)
        self.beat = min(self.beat, builder.problem.cost(layout))
        return bound, layout

    def _knowing(self, menus: Menus, layout: Ints) -> Menus:
        """Charge the top tiles of a layout, and their mirror images, what they cost inside it."""
        grid, top = self.builder.grid, self.builder.problem.bins.group[-1][layout]
        inside, known = self._inside(layout), []
        for menu in menus.by_level[0]:
            costs = menu.inside.copy()
            for group in menu.groups:
                tile = np.bincount(grid.row[top == group], minlength=grid.rows)
                for image in (tile[::-1], tile):
                    costs[(menu.tiles == image).all(axis=1)] = inside[group]
            known.append(replace(menu, inside=costs))
        return replace(menus, by_level=[known])

    def _inside(self, layout: Ints) -> Floats:
        """Return what each top group costs at the levels below, less what its rows earn there."""
        problem, row = self.builder.problem, self.builder.grid.row
        *lower, top = problem.bins.group[:, layout]
        inside = np.zeros(len(self.bound.inner[-1]))
        for labels, weights, costs in zip(lower, problem.weights, self.bound.levels, strict=False):
            half = weights * (labels[problem.a] != labels[problem.b]) / 2
            for end in (problem.a, problem.b):
                inside += sum_by(top[end], half, len(inside))
            if costs.priced:
                inside -= sum_by(top, costs.priced[1][row], len(inside))
        return inside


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
