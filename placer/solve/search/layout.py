"""Builds assignments from the top level down, by cutting curves through the job."""

from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from placer.arrays import Floats, Ints
from placer.solve.bounds.knapsack import InnerCosts
from placer.solve.control import SearchControl
from placer.solve.problem.grid import Grid
from placer.solve.problem.partition import PartitionProblem
from placer.solve.search.curves import Region, coordinates, curves
from placer.solve.search.cutting import Classes, Cutter, Runs, cutter_for
from placer.solve.search.overflow import place_the_rest

_MANY_GROUPS = 24


class CutEffort(NamedTuple):
    """How hard to try in each region. By default groups are simply filled, largest first."""

    curves: int
    rounds: int = 0
    shakes: int = 0


@dataclass(eq=False)
class Builder:
    problem: PartitionProblem
    grid: Grid
    inner: InnerCosts | None
    effort: CutEffort
    control: SearchControl
    threads: Executor
    seed: int
    _known: dict[bytes, Ints] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.capacity = self.problem.bins.totals(self.problem.full_capacity)

    def whole(self) -> Region:
        """Return all units as a region, less the smallest if the full-size bins are too few."""
        problem = self.problem
        fitting = np.argsort(-problem.need, kind="stable")[: problem.full_capacity.sum()]
        everything = Region(np.arange(problem.size), problem.a, problem.b, problem.weights)
        is_left_out = np.isin(everything.units, fitting, invert=True)
        _, region = next(everything.parts(is_left_out.astype(int)))
        return region

    def top_splits(self, most: int) -> list[Ints]:
        """Return the most promising ways to share the units among the top level's groups."""
        region, top = self.whole(), self.problem.bins.levels - 1
        weights = [region.weights[top]]
        if top:
            # What parts units here parts them at the levels below too, where it may come free.
            weights.append(region.weights.sum(axis=0))
        ranked = self.threads.map(
            lambda weight: self._splits(region, top, 0, weight, most), weights
        )
        found = {split.tobytes(): split for row in zip(*ranked, strict=False) for split in row}
        return list(found.values())[:most]

    def can_hold(self, tiles: dict[int, Ints], depth: int) -> bool:
        """Say whether the groups `depth` levels below the root have full-size bins for these."""
        return all(tile.sum() <= self.capacity[-depth][group] for group, tile in tiles.items())

    def complete(self, split: Ints, depth: int = 1) -> Ints:
        """Cut a split among the groups `depth` levels below the root all the way down."""
        problem, bins = self.problem, self.problem.bins
        lowest = np.full(problem.size, -1)
        self._descend(self.whole(), split, bins.levels - depth, lowest)
        full = np.flatnonzero(problem.full_capacity)
        bin_of_group = np.full(len(self.capacity[0]) + 1, -1)
        bin_of_group[bins.group[0, full]] = full
        return place_the_rest(problem, bin_of_group[lowest])

    def _descend(self, region: Region, label: Ints, level: int, lowest: Ints) -> None:
        if not level:
            lowest[region.units] = label
            return
        for group, part in region.parts(label):
            self._descend(part, self._best_split(part, level - 1, group), level - 1, lowest)

    def _best_split(self, region: Region, level: int, parent: int) -> Ints:
        """Split a region among a group's children. Regular jobs repeat regions, so it caches."""
        children = self.problem.bins.children[level][parent]
        inputs = (
            *coordinates(self.grid, region.units),
            *(region.a, region.b, region.weights[level], self.capacity[level][children]),
        )
        inner = [id(self.inner[level][child]) for child in children] if self.inner else []
        key = b"".join(array.tobytes() for array in (*inputs, np.array(inner)))
        if key not in self._known:
            label = self._splits(region, level, parent, region.weights[level], 1)[0]
            self._known[key] = np.searchsorted(children, label)
        return children[self._known[key]]

    def _classes(self, level: int, parent: int, size: int) -> Classes:
        inner = self.inner[level] if self.inner and level else None
        alike: dict[tuple[int, int], list[int]] = {}
        for group in self.problem.bins.children[level][parent].tolist():
            if capacity := min(int(self.capacity[level][group]), size):
                alike.setdefault((capacity, id(inner[group]) if inner else 0), []).append(group)
        keys = sorted(alike, key=lambda key: (key[0], alike[key][0]))
        curves = [inner[alike[key][0]] for key in keys] if inner else None
        return Classes([alike[key] for key in keys], np.array([key[0] for key in keys]), curves)

    def _splits(
        self, region: Region, level: int, parent: int, weight: Floats, most: int
    ) -> list[Ints]:
        """List ways to label a region's units with the children of a group, cheapest first."""
        self.control.check()
        size = len(region.units)
        classes = self._classes(level, parent, size)
        filled = classes.best_fit(size)
        if len(filled) == 1 and not classes.inner:
            return [classes.labels(np.arange(size), filled)]
        random = np.random.default_rng([self.seed, level, size])
        orders = curves(self.grid, region, weight, size / len(filled), self.effort.curves, random)
        cuts = [(order, filled) for order in orders]
        if self.effort.rounds:
            cuts = self._optimised_cuts(region, weight, classes, orders, most) + cuts[:4]
        found = []
        for order, runs in cuts:
            label = classes.labels(order, runs)
            cut = float(weight[label[region.a] != label[region.b]].sum())
            found.append((cut + classes.inner_cost(runs), label))
        return [label for _, label in sorted(found, key=lambda pair: pair[0])]

    def _optimised_cuts(
        self, region: Region, weight: Floats, classes: Classes, orders: list[Ints], most: int
    ) -> list[tuple[Ints, Runs]]:
        """Try every curve briefly, and the best ones at length."""
        effort, prices = self.effort, np.zeros(len(classes.groups))
        # Among many groups, shaking rough prices finds more than refining them does.
        is_shaken = effort.shakes and not classes.inner and classes.count.sum() >= _MANY_GROUPS
        if is_shaken:
            effort = effort._replace(rounds=effort.rounds // 3)
        cutters: list[Cutter] = []
        for order in orders:
            self.control.check()
            cutter = cutter_for(order, region.a, region.b, weight, classes, self.grid.rows)
            if cutter is None:
                return []
            cutter.prices = prices
            rounds = effort.rounds * (1 if cutters else 5)
            cutter.improve(rounds, cutters[most - 1].best if len(cutters) >= most else np.inf)
            if cutter.best_runs:
                cutters = sorted([*cutters, cutter], key=lambda c: c.best + c.bound)[: most + 3]
                prices = cutters[0].prices
        for cutter in cutters:
            cutter.improve(5 * effort.rounds, sorted(c.best for c in cutters)[:most][-1])
        cutters.sort(key=lambda cutter: cutter.best + cutter.bound)
        if is_shaken:
            random = np.random.default_rng(self.seed)
            for cutter in cutters:
                if cutter.bound < min(other.best for other in cutters):
                    cutter.shake(effort.shakes, random)
        return [(cutter.order, cutter.runs()) for cutter in cutters]
