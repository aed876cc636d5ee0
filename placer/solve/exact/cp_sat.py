"""Runs CP-SAT so that its answer repeats, and so that the search can stop it."""

import logging
from typing import NamedTuple

from ortools.sat.python import cp_model

from placer.solve.control import SearchControl

_log = logging.getLogger(__name__)


class CpSatAnswer(NamedTuple):
    solver: cp_model.CpSolver
    status: cp_model.CpSolverStatus

    @property
    def is_found(self) -> bool:
        return self.status in (cp_model.OPTIMAL, cp_model.FEASIBLE)


def solve(
    name: str,
    model: cp_model.CpModel,
    work: float,
    control: SearchControl,
    *,
    presolve: bool = True,
    linearization: int = 2,
) -> CpSatAnswer:
    """Solve a model on one thread, and log its size and outcome under `name`.

    `work` is CP-SAT's deterministic time, so the answer does not depend on the machine's speed.
    """
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_deterministic_time = work
    solver.parameters.random_seed = control.seed % 2**31
    solver.parameters.catch_sigint_signal = False
    solver.parameters.linearization_level = linearization
    if not presolve:
        solver.parameters.cp_model_presolve = False
        solver.parameters.cp_model_probing_level = 0
        solver.parameters.symmetry_level = 0
    with control.stopping_with(solver.stop_search):
        status = solver.solve(model)
    size = len(model.proto.variables), len(model.proto.constraints)
    _log.debug("%s: %d variables, %d constraints, %s", name, *size, solver.status_name(status))
    return CpSatAnswer(solver, status)
