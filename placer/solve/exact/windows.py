"""CP-SAT re-places some units while the others stay. With all of them free, it is exact."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from ortools.sat.python import cp_model

from placer.arrays import Floats, Ints
from placer.solve.control import SearchControl
from placer.solve.exact import cp_sat
from placer.solve.problem.grid import Neighbours
from placer.solve.problem.partition import PartitionProblem

_OBJECTIVE_RANGE = 2**44


class WindowAnswer(NamedTuple):
    assignment: Ints
    is_optimal: bool


class MoveLimit(NamedTuple):
    home: Ints  # each unit's bin, or -1 if it has none to leave
    ranks: int


def solve_whole(
    problem: PartitionProblem, start: Ints, work: float, control: SearchControl
) -> WindowAnswer:
    """Find the cheapest assignment, and among those the one that leaves most groups whole."""
    window = _Window(problem, start, np.arange(problem.size), problem.useful_bins(start))
    answer = window.most_saved(work, control)
    if problem.bins.fragmentation_cost(answer.assignment):
        tidier = window.least_fragmenting(answer.assignment, work / 4, control)
        return WindowAnswer(tidier, answer.is_optimal)
    return answer


def solve_window(
    problem: PartitionProblem,
    start: Ints,
    units: Ints,
    work: float,
    control: SearchControl,
    more_bins: Ints | None = None,
    limit: MoveLimit | None = None,
) -> Ints:
    """Place these units again, in each other's bins or in `more_bins`."""
    open_bins = np.union1d(start[units], start[:0] if more_bins is None else more_bins)
    window = _Window(problem, start, units, open_bins)
    if limit:
        window.limit_moves(limit)
    return window.most_saved(work, control).assignment


def nearest(graph: Neighbours, found: list[int], size: int) -> Ints:
    """Return these units and their nearest others, up to `size` in all."""
    for unit in itertools.islice(found, size):
        found += [other for other, _ in graph[unit] if other not in found][: size - len(found)]
    return np.sort(found)


class _Window:
    """A Boolean for each free unit and open bin. An edge saves its weight inside one group."""

    def __init__(
        self, problem: PartitionProblem, start: Ints, units: Ints, open_bins: Ints
    ) -> None:
        self.problem, self.start, self.model = problem, start, cp_model.CpModel()
        self.units, self.open_bins = units.tolist(), open_bins
        self.is_free = np.isin(np.arange(problem.size), units)
        self.at = {
            (unit, place): self.model.new_bool_var("")
            for unit in self.units
            for place in open_bins.tolist()
            if problem.need[unit] <= problem.bins.max_ranks[place]
        }
        self.savers: list[cp_model.LinearExprT] = []
        self.savings: list[float] = []
        self._place_each_unit_once()
        self._respect_capacity()
        for level in np.flatnonzero(problem.weights.any(axis=1)):
            self._save_inside_groups(problem.bins.group[level], problem.weights[level])

    def _chosen(self, unit: int, places: Ints) -> list[cp_model.IntVar]:
        return [self.at[unit, place] for place in places.tolist() if (unit, place) in self.at]

    def _place_each_unit_once(self) -> None:
        for unit in self.units:
            self.model.add_exactly_one(self._chosen(unit, self.open_bins))

    def _respect_capacity(self) -> None:
        capacity = self.problem.bins.capacity
        self.left = capacity - np.bincount(self.start[~self.is_free], minlength=len(capacity))
        for place in self.open_bins.tolist():
            here = [self.at[unit, place] for unit in self.units if (unit, place) in self.at]
            self.model.add(cp_model.LinearExpr.sum(here) <= int(self.left[place]))

    def _save_inside_groups(self, group: Ints, weight: Floats) -> None:
        problem, model, total = self.problem, self.model, cp_model.LinearExpr.sum
        edges = np.flatnonzero((self.is_free[problem.a] | self.is_free[problem.b]) & (weight > 0))
        for label in np.unique(group[self.open_bins]):
            places = self.open_bins[group[self.open_bins] == label]
            inside = {unit: total(self._chosen(unit, places)) for unit in self.units}
            others_allowed = int(self.left[places].sum()) - 1
            kept = defaultdict(list)
            for edge in edges:
                ends = int(problem.a[edge]), int(problem.b[edge])
                free = [end for end in ends if end in inside]
                if len(free) == 2:
                    both = model.new_bool_var("")
                    self.savers.append(both)
                    for end in ends:
                        model.add(both <= inside[end])
                        kept[end].append(both)
                elif group[self.start[sum(ends) - free[0]]] == label:
                    self.savers.append(inside[free[0]])
                else:
                    continue
                self.savings.append(float(weight[edge]))
            # Implied, but it makes the linear relaxation much tighter.
            for unit, boths in kept.items():
                if len(boths) > others_allowed:
                    model.add(total(boths) <= others_allowed * inside[unit])

    def limit_moves(self, limit: MoveLimit) -> None:
        """Limit the ranks that leave home, and prefer the fewest among equal answers."""
        stay = {u: self.at[u, limit.home[u]] for u in self.units if limit.home[u] >= 0}
        moved = [int(self.problem.need[unit]) * (1 - stays) for unit, stays in stay.items()]
        self.model.add(cp_model.LinearExpr.sum(moved) <= limit.ranks)
        self.savers += stay.values()
        self.savings += [1e-4 * min(self.savings, default=1)] * len(stay)

    def _saved(self) -> cp_model.LinearExpr:
        savings = np.array(self.savings)
        if (savings % 1).any() or savings.sum() > _OBJECTIVE_RANGE:
            savings = np.rint(savings * (_OBJECTIVE_RANGE / savings.sum()))
        whole = savings.astype(np.int64)
        return cp_model.LinearExpr.weighted_sum(
            self.savers, (whole // np.gcd.reduce(whole)).tolist()
        )

    def _solve(self, hint: Ints, work: float, control: SearchControl) -> WindowAnswer:
        self.model.clear_hints()  # type: ignore[no-untyped-call]
        for (unit, place), variable in self.at.items():
            self.model.add_hint(variable, bool(hint[unit] == place))
        if not (answer := cp_sat.solve("window", self.model, work, control)).is_found:
            return WindowAnswer(hint, is_optimal=False)
        self.objective = round(answer.solver.objective_value)
        assignment = hint.copy()
        for (unit, place), variable in self.at.items():
            if answer.solver.boolean_value(variable):
                assignment[unit] = place
        return WindowAnswer(assignment, answer.status == cp_model.OPTIMAL)

    def most_saved(self, work: float, control: SearchControl) -> WindowAnswer:
        self.objective = 0
        self.model.maximize(self._saved())
        return self._solve(self.start, work, control)

    def least_fragmenting(self, best: Ints, work: float, control: SearchControl) -> Ints:
        """Save as much as `most_saved` did, and break into the fewest whole groups."""
        bins, model = self.problem.bins, self.model
        model.add(self._saved() >= self.objective)
        fragmentation = []
        for group, worth in zip(bins.group, bins.worth_keeping, strict=True):
            for label in np.intersect1d(np.flatnonzero(worth), group[self.open_bins]):
                used = model.new_bool_var("")
                fragmentation.append(round(worth[label] * 2**10) * used)
                places = self.open_bins[group[self.open_bins] == label]
                for unit in self.units:
                    model.add(cp_model.LinearExpr.sum(self._chosen(unit, places)) <= used)
        model.minimize(cp_model.LinearExpr.sum(fragmentation))
        found = self._solve(best, work, control).assignment
        return min(
            best, found, key=lambda each: (self.problem.cost(each), bins.fragmentation_cost(each))
        )
