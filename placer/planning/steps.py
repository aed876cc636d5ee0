"""The steps that planning, evaluating and repairing share."""

import itertools
import math
from collections.abc import Sequence

from placer.fabric.graph import Fabric
from placer.fabric.load import load_fabric
from placer.files.text import PathLike
from placer.planning.results import SolverReport, Stage
from placer.planning.surroundings import Plans, big_enough_for_all, read_plans, surrounded
from placer.score import step_time
from placer.score.background import BACKGROUND_ASSUMPTION, neighbours_of
from placer.solve.baselines.registry import run_baselines
from placer.solve.fitting import first_tries
from placer.solve.judge import Candidate, Judge
from placer.solve.site import Site
from placer.solve.slots import Rules
from placer.solve.solver import Progress, Standing
from placer.workload.workload import Workload


def as_fabric(
    source: Fabric | PathLike | None,
    workload: Workload,
    rules: Rules,
    fail: str | Sequence[str] | None,
    background: Plans | None,
    spares: int = 0,
) -> Fabric:
    others = read_plans(background)
    if isinstance(source, Fabric):
        return surrounded(source, fail, others)

    def load(gpus: int) -> Fabric:
        return load_fabric(source, gpus=gpus)

    fabric = big_enough_for_all(load(workload.ranks), workload, rules, load, spares, others)
    return surrounded(fabric, fail, others)


def place_baselines(
    names: list[str], sites: list[Site], judge: Judge, report: Progress
) -> tuple[dict[str, Candidate], list[str]]:
    report("Placing the baselines")
    found = dict(run_baselines(names, sites, judge))
    notes = [f"{name} would refuse this job." for name, other in found.items() if other is None]
    placed = {name: other for name, other in found.items() if other}
    notes += [f"{name} breaks a hard rule." for name, other in placed.items() if not other.is_valid]
    return placed, notes


def first_valid(best_fit: Candidate, sites: list[Site], judge: Judge) -> Candidate:
    tries = (judge.examine("fit", placement) for placement in first_tries(sites[0]))
    return next(each for each in itertools.chain([best_fit], tries) if each.is_valid)


def solver_report(standing: Standing, ended_by: str, seconds: float) -> SolverReport:
    objective = standing.leaders.fewest_bytes.tier_bytes
    bound = objective if standing.is_optimal else math.floor(standing.bound)
    return SolverReport.model_validate(
        {
            "status": "optimal" if standing.is_optimal else "feasible",
            "objective": objective,
            "bound": bound,
            "gap": (objective - bound) / objective if objective else 0,
            "seconds": round(seconds, 3),
            "ended_by": ended_by,
            "stages": [
                Stage(name=name, tier_bytes=size, seconds=round(at, 3))
                for name, size, at in standing.stages
            ],
        }
    )


def all_assumptions(workload: Workload, fabric: Fabric, notes: list[str]) -> tuple[str, ...]:
    has_steps = step_time.schedule_of(workload, fabric)
    times = (
        step_time.assumption(fabric.calibration)
        if has_steps
        else "Times are predictions from bandwidth alone."
    )
    if workload.job and workload.job.precision == "fp8" and not fabric.gpu.has_fp8:
        notes = [*notes, f"The {fabric.gpu.name.upper()} has no FP8, so it is timed as BF16."]
    sharing = [BACKGROUND_ASSUMPTION] * bool(neighbours_of(fabric))
    return (*workload.assumptions, *fabric.assumptions, *notes, *sharing, times)
