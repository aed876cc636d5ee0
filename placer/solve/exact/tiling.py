"""CP-SAT gives each group one whole tile, so that the tiles cover every row exactly.

The bound prices the rows instead, and so may count on tiles that do not fit together. Every
placement is such a tiling and costs at least as much, so the cheapest tiling is a better bound.
"""

from typing import NamedTuple

import numpy as np
from ortools.sat.python import cp_model

from placer.arrays import Floats, Ints
from placer.solve.bounds.tile_menus import ROOT, Menu, Menus
from placer.solve.control import SearchControl
from placer.solve.exact import cp_sat

# Costs are rounded down to whole numbers, this many to the cost to beat, where no sum overflows.
_STEPS = 2**44
_LARGEST_SUM = 2**60


class Tiling(NamedTuple):
    bound: float
    # From the top level down, each group's tile. Empty if no tiling was found.
    tiles: list[dict[int, Ints]]


def cheapest_tiling(menus: Menus, beat: float, work: float, control: SearchControl) -> Tiling:
    """Search for the cheapest tiling that costs less than `beat`, and bound every placement."""
    model = _Model(menus, beat)
    answer = cp_sat.solve("tiling", model.model, work, control, presolve=False)
    if answer.status == cp_model.INFEASIBLE:
        return Tiling(model.bound(model.ceiling), [])
    if not answer.is_found:
        return Tiling(0, [])
    return Tiling(model.bound(answer.solver.best_objective_bound), model.tiles(answer.solver))


class _Model:
    """A variable counts the groups of a menu that take one of its tiles."""

    def __init__(self, menus: Menus, beat: float) -> None:
        self.menus, self.model = menus, cp_model.CpModel()
        self.taken = {
            menu: [self.model.new_int_var(0, len(menu.groups), "") for _ in menu.tiles]
            for level in menus.by_level
            for menu in level
        }
        largest = sum(len(m.groups) * (abs(m.cost) + abs(m.inside)).sum() for m in self.taken)
        self.scale = min(_STEPS / beat, _LARGEST_SUM / (largest + abs(menus.earned) + beat))
        self._give_each_group_one_tile()
        self._cover_each_parent()
        self._minimise_cost(beat)

    def _sum(self, menus: list[Menu], factors: list[Ints]) -> cp_model.LinearExpr:
        variables = [variable for menu in menus for variable in self.taken[menu]]
        return cp_model.LinearExpr.weighted_sum(variables, np.concatenate(factors).tolist())

    def _whole(self, cost: Floats) -> Ints:
        return np.floor(cost * self.scale).astype(np.int64)

    def _give_each_group_one_tile(self) -> None:
        for menu, taken in self.taken.items():
            self.model.add(cp_model.LinearExpr.sum(taken) == len(menu.groups))

    def _cover_each_parent(self) -> None:
        """Make the top tiles add up to the grid, and each group's children to its own tile."""
        parents: dict[int, Menu | None] = {ROOT: None}
        for level in self.menus.by_level:
            for group, parent in parents.items():
                children = [menu for menu in level if menu.parent == group]
                for row in range(level[0].tiles.shape[1]):
                    held = self._sum(children, [menu.tiles[:, row] for menu in children])
                    own = self._sum([parent], [parent.tiles[:, row]]) if parent else None
                    self.model.add(held == (self.menus.columns if own is None else own))
            parents = {menu.groups[0]: menu for menu in level}

    def _minimise_cost(self, beat: float) -> None:
        lowest, every = self.menus.by_level[-1], list(self.taken)
        costs = [self._whole(menu.cost + menu.inside * (menu in lowest)) for menu in every]
        total = self._sum(every, costs)
        # The margin covers the rounding, so that the known placement itself is ruled out.
        margin = 2 + sum(len(menu.groups) for menu in every)
        self.ceiling = int((beat - self.menus.earned) * self.scale) - margin
        self.model.add(total <= self.ceiling)
        self.model.minimize(total)

    def bound(self, least: float) -> float:
        """Return a bound on every placement, given one on the model's objective."""
        return min(least / self.scale + self.menus.earned, self.menus.limit)

    def tiles(self, solver: cp_model.CpSolver) -> list[dict[int, Ints]]:
        found: list[dict[int, Ints]] = []
        for level in self.menus.by_level:
            found.append({})
            for menu in level:
                counts = [solver.value(variable) for variable in self.taken[menu]]
                chosen = np.repeat(menu.tiles, counts, axis=0)
                found[-1].update(zip(menu.groups, chosen, strict=True))
        return found
