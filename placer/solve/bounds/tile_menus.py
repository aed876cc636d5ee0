"""Lists the tiles that each group could take in a placement that costs little more than the bound.

The bound's knapsack says what everything else must cost while one group takes a given tile. Most
tiles are thereby too dear, and the rest are few enough for an integer model.
"""

from dataclasses import dataclass, replace

import numpy as np

from placer.arrays import Floats, Ints
from placer.solve.bounds.bound import Bound
from placer.solve.bounds.knapsack import is_affordable, outside_costs
from placer.solve.control import SearchControl
from placer.solve.problem.partition import PartitionProblem

ROOT = -1
_PAST_ROUNDING = 1 + 1e-9


@dataclass(frozen=True, eq=False)
class Menu:
    """The tiles open to some alike groups. Each takes one, which may be the empty tile."""

    level: int
    parent: int
    groups: list[int]
    tiles: Ints  # tile, row
    cost: Floats  # of the edges that leave the tile, less what its rows earn
    inside: Floats  # the least that the levels below cost, likewise
    least_total: Floats  # of any placement in which one of the groups takes the tile

    def only(self, kept: Ints) -> "Menu":
        return replace(
            self,
            tiles=self.tiles[kept],
            cost=self.cost[kept],
            inside=self.inside[kept],
            least_total=self.least_total[kept],
        )


@dataclass(frozen=True, eq=False)
class Menus:
    """Every placement that costs less than `limit` takes only tiles on these menus."""

    by_level: list[list[Menu]]  # from the top level down
    limit: float
    earned: float  # by all rows at all levels, which is the same for every placement
    columns: int


def tile_menus(
    problem: PartitionProblem,
    bound: Bound,
    depth: int,
    beat: float,
    most: int,
    control: SearchControl,
) -> Menus | None:
    """List at most `most` tiles for the top `depth` levels, of those that could cost below `beat`.

    Return None if a level has no tiles, or they are too large to list.
    """
    bins = problem.bins
    if not is_affordable(int(bins.capacity.sum()), problem.size):
        return None
    earned = sum(level.constant for level in bound.levels)
    # For each parent, the least cost of all but its children, by the units that it holds.
    around = {ROOT: np.append(np.full(problem.size, np.inf), earned)}
    by_level, limit = [], beat
    for level in reversed(range(bins.levels - depth, bins.levels)):
        costs, inner = bound.levels[level], bound.inner[level]
        if not costs.priced:
            return None
        tiles, prices = costs.priced
        kinds: list[tuple[int, list[int], Floats]] = []
        for parent, parent_cost in around.items():
            children = bins.children[level][max(parent, 0)].tolist()
            alike = _alike(children, inner, merge=level == bins.levels - depth)
            curves = [inner[groups[0]] for groups in alike]
            own = [curve + costs.by_size[: len(curve)] for curve in curves]
            counted = list(zip(own, map(len, alike), strict=True))
            outside = outside_costs(counted, parent_cost, control)
            kinds += [(parent, *kind) for kind in zip(alike, outside, strict=True)]
        offsets = np.full((len(kinds), tiles.largest + 1), np.inf)
        for offset, (_, groups, others) in zip(offsets, kinds, strict=True):
            offset[: len(others)] = others + inner[groups[0]]
        slack = limit * _PAST_ROUNDING - bound.value
        listed = tiles.within(prices, offsets.min(axis=0), slack, most, control)
        if listed is None:
            return None
        shapes, limit = listed[0], min(limit, listed[1])
        cost, sizes = tiles.cost_of(shapes) - shapes @ prices, shapes.sum(axis=1)
        menus = []
        for offset, (parent, groups, _) in zip(offsets, kinds, strict=True):
            inside = inner[groups[0]].take(sizes, mode="clip")
            menus.append(Menu(level, parent, groups, shapes, cost, inside, offset[sizes] + cost))
        by_level.append(menus)
        around = {groups[0]: others + costs.by_size[: len(others)] for _, groups, others in kinds}
    return _cheapest(Menus(by_level, limit, earned, tiles.columns), beat, most)


def _alike(groups: list[int], inner: list[Floats], merge: bool) -> list[list[int]]:
    found: dict[int, list[int]] = {}
    for group in groups:
        found.setdefault(id(inner[group]) if merge else group, []).append(group)
    return list(found.values())


def _cheapest(menus: Menus, beat: float, most: int) -> Menus:
    """Keep the `most` tiles with the least totals, and lower the limit to the first left out."""
    every = [menu for level in menus.by_level for menu in level]
    totals = np.concatenate([menu.least_total for menu in every])
    order = np.argsort(totals, kind="stable")
    is_kept = np.zeros(len(totals), dtype=bool)
    is_kept[order[:most]] = totals[order[:most]] < beat
    parts = iter(np.split(is_kept, np.cumsum([len(menu.tiles) for menu in every])))
    by_level = [[menu.only(np.flatnonzero(next(parts))) for menu in x] for x in menus.by_level]
    limit = float(totals[~is_kept].min(initial=menus.limit))
    return replace(menus, by_level=by_level, limit=limit)
