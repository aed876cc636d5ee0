"""The linear program whose row prices tighten the bound on a grid."""

import numpy as np
from ortools.linear_solver import pywraplp

from placer.arrays import Floats, Ints


class Covering:
    """Choose tiles, in fractions, that cover each row exactly and each fit a group of their own."""

    def __init__(self, rows: int, columns: int, capacities: Ints) -> None:
        self.capacities = capacities
        self.solver = pywraplp.Solver.CreateSolver("GLOP")
        self.cover = [self.solver.Constraint(columns, columns) for _ in range(rows)]
        self.limits = np.unique(capacities)
        self.fit = [self.solver.Constraint(0, int((capacities >= c).sum())) for c in self.limits]
        self.known: set[bytes] = set()
        self.cover_duals, self.fit_duals = np.full(rows, 4.0), np.zeros(len(self.fit))
        # Dear stand-ins keep the first programs feasible and their prices moderate.
        for row in self.cover:
            for sign in (1, -1):
                row.SetCoefficient(self._variable(4), sign)

    def _variable(self, cost: float) -> pywraplp.Variable:
        variable = self.solver.NumVar(0, self.solver.infinity(), "")
        self.solver.Objective().SetCoefficient(variable, cost)
        return variable

    def add(self, shapes: Ints, costs: Floats) -> bool:
        """Take the most promising tiles, and return whether any was new."""
        before = len(self.known)
        fees = np.cumsum(self.fit_duals)[np.searchsorted(self.limits, shapes.sum(axis=1))]
        reduced = costs - shapes @ self.cover_duals - fees
        best = np.argsort(reduced, kind="stable")[: 4 * len(self.cover) + len(self.fit)]
        for shape, cost in zip(shapes[best], costs[best], strict=True):
            if shape.tobytes() in self.known:
                continue
            self.known.add(shape.tobytes())
            variable = self._variable(float(cost))
            for row in np.flatnonzero(shape):
                self.cover[row].SetCoefficient(variable, int(shape[row]))
            for fit in self.fit[: np.searchsorted(self.limits, shape.sum()) + 1]:
                fit.SetCoefficient(variable, 1)
        return len(self.known) > before

    def solve(self) -> tuple[float, Floats]:
        if self.solver.Solve() != pywraplp.Solver.OPTIMAL:
            return -np.inf, np.zeros(len(self.cover))
        self.cover_duals = np.array([row.dual_value() for row in self.cover])
        self.fit_duals = np.array([limit.dual_value() for limit in self.fit])
        return self.solver.Objective().Value(), self.cover_duals
