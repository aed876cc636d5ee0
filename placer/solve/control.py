"""Lets one thread stop the search that others are running, CP-SAT included."""

import threading

from ortools.sat.python import cp_model


class StoppedError(Exception):
    """Raised inside the search once it has been told to stop."""


class SearchControl:
    """Shared by every part of one search."""

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed
        self._stopped = threading.Event()
        self._running: set[cp_model.CpSolver] = set()

    def stop(self) -> None:
        self._stopped.set()
        for solver in tuple(self._running):
            solver.stop_search()

    def check(self) -> None:
        if self._stopped.is_set():
            raise StoppedError

    def solve(
        self, model: cp_model.CpModel, work: float, *, presolve: bool = True
    ) -> tuple[cp_model.CpSolver, bool] | None:
        """The solver with its answer, and whether that is optimal; None if it found none.

        `work` is CP-SAT's deterministic time, so the answer does not depend on the machine's speed.
        """
        solver = cp_model.CpSolver()
        solver.parameters.num_workers = 1
        solver.parameters.max_deterministic_time = work
        solver.parameters.random_seed = self.seed % 2**31
        solver.parameters.catch_sigint_signal = False
        solver.parameters.linearization_level = 2
        if not presolve:
            solver.parameters.cp_model_presolve = False
            solver.parameters.cp_model_probing_level = 0
            solver.parameters.symmetry_level = 0
        self._running.add(solver)
        try:
            self.check()
            status = solver.solve(model)
        finally:
            self._running.discard(solver)
        # An answer that was cut short would depend on the clock.
        self.check()
        if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
            return None
        return solver, status == cp_model.OPTIMAL
