"""Runs CP-SAT so that its answer repeats, and so that the search can stop it."""

from ortools.sat.python import cp_model

from placer.solve.control import SearchControl


def solve(
    model: cp_model.CpModel, work: float, control: SearchControl, *, presolve: bool = True
) -> tuple[cp_model.CpSolver, bool] | None:
    """Return the solver with its answer, and whether that is optimal; None if it found none.

    `work` is CP-SAT's deterministic time, so the answer does not depend on the machine's speed.
    """
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.max_deterministic_time = work
    solver.parameters.random_seed = control.seed % 2**31
    solver.parameters.catch_sigint_signal = False
    solver.parameters.linearization_level = 2
    if not presolve:
        solver.parameters.cp_model_presolve = False
        solver.parameters.cp_model_probing_level = 0
        solver.parameters.symmetry_level = 0
    with control.stopping_with(solver.stop_search):
        status = solver.solve(model)
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return None
    return solver, status == cp_model.OPTIMAL
