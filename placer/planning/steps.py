"""The steps that planning, evaluating and repairing share."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from placer.arrays import Ints
from placer.errors import InputError
from placer.fabric.graph import Fabric
from placer.fabric.load import load_fabric
from placer.fabric.placement import Placement
from placer.files.text import PathLike
from placer.parallelize.load import sized_for
from placer.planning.causes import warnings_in
from placer.planning.cluster_state import (
    Plans,
    big_enough_for_all,
    read_plans,
    with_failures_and_tenants,
)
from placer.planning.results import SearchStage, SolverReport
from placer.score.background import BACKGROUND_ASSUMPTION, neighbours_of
from placer.score.records import Score
from placer.score.timing import step_time
from placer.score.timing.sampling import is_costly
from placer.solve.baselines.plain import plain_pools
from placer.solve.baselines.registry import run_baselines
from placer.solve.baselines.rival import find_rival
from placer.solve.candidates import Candidate, CandidateScorer
from placer.solve.problem.fitting import first_tries
from placer.solve.problem.host_pool import HostPool
from placer.solve.problem.slots import Rules
from placer.solve.solver import SearchState
from placer.tracing.summary import Summary
from placer.tracing.trace import Trace
from placer.workload.workload import Workload


def prepare(
    workload: Workload,
    source: Fabric | PathLike | None,
    rules: Rules,
    fail: str | Sequence[str] | None,
    background: Plans | None,
    spares: int = 0,
) -> tuple[Workload, Fabric]:
    """The workload with its open settings chosen for the fabric, and the fabric that it meets."""
    if isinstance(workload.source, Trace) and not workload.collectives:
        raise _empty_trace(workload.name, workload.source.summary)

    def load(gpus: int) -> Fabric:
        return source if isinstance(source, Fabric) else load_fabric(source, gpus=gpus)

    others, fabric = read_plans(background), load(workload.ranks)
    if source is not None:
        workload = sized_for(workload, fabric)
    if not isinstance(source, Fabric):
        fabric = big_enough_for_all(fabric, workload, rules, load, spares, others)
    return workload, with_failures_and_tenants(fabric, fail, others)


def _empty_trace(name: str, summary: Summary) -> InputError:
    causes = [f"Skipped {count:,} because {why}." for why, count in summary.skipped.items()]
    causes += warnings_in(summary.notes)
    return InputError(
        f"{name} holds no call that moves data between ranks, so there is nothing to place or "
        f"score. {' '.join(causes) or 'Record a run of whole steps.'}"
    )


class Baselines(NamedTuple):
    """Placements made without placer's help: no rack alignment, and no GPU order."""

    pools: list[HostPool]
    candidates: dict[str, Candidate]
    notes: list[str]

    def scores(self) -> dict[str, Score]:
        return {
            name: each.score.without_step() if each.stops_job else each.score
            for name, each in self.candidates.items()
        }

    def placements(self) -> dict[str, Placement]:
        return {name: each.placement for name, each in self.candidates.items()}


def place_baselines(
    names: Iterable[str],
    fabric: Fabric,
    sizes: Ints,
    scorer: CandidateScorer,
    with_rival: bool = False,
) -> Baselines:
    """`sizes` are the ranks on each host. The rival, if asked for, comes first."""
    pools = plain_pools(scorer.workload, fabric, sizes)
    rival = find_rival(pools, scorer) if with_rival else None
    found: dict[str, Candidate | None] = {rival.origin: rival} if rival else {}
    found |= run_baselines([name for name in names if name not in found], pools, scorer)
    notes = [f"{name} would refuse this job." for name, other in found.items() if other is None]
    placed = {name: other for name, other in found.items() if other}
    notes += [broken_rule_note(name) for name, other in placed.items() if not other.is_valid]
    return Baselines(pools, placed, notes)


def broken_rule_note(baseline: str) -> str:
    return f"{baseline} breaks a hard rule."


def first_valid(pool: HostPool, scorer: CandidateScorer) -> Candidate:
    tries = (scorer.examine("fit", placement) for placement in first_tries(pool))
    return next(each for each in tries if each.is_valid)


def is_out_of_time(workload: Workload, placement: Placement, ended_by: str) -> bool:
    """Whether scores that the plan can do without would overrun the time limit noticeably."""
    return ended_by == "time-limit" and is_costly(workload, placement)


def solver_report(state: SearchState, ended_by: str, seconds: float) -> SolverReport:
    """The objective and the gap are those of the chosen placement, which may not be the leanest."""
    objective, fewest = state.leaders.chosen.tier_bytes, state.leaders.fewest_bytes.tier_bytes
    bound = fewest if state.is_optimal else math.floor(state.bound)
    return SolverReport.model_validate(
        {
            "status": "optimal" if objective == bound else "feasible",
            "objective": objective,
            "bound": bound,
            "gap": (objective - bound) / objective if objective else 0,
            "seconds": round(seconds, 3),
            "ended_by": ended_by,
            "stages": [
                SearchStage(name=name, tier_bytes=size, seconds=round(at, 3))
                for name, size, at in state.stages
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
