"""The two main jobs: find a placement, and judge one."""

import itertools
import math
import time
from collections.abc import Iterable, Sequence
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, Field

from placer.errors import InputError
from placer.fabric.graph import Fabric
from placer.fabric.load import load_fabric
from placer.fabric.placement import Placement
from placer.files.documents import Schema, looks_like_json, lower_case, validate
from placer.files.text import PathLike, decode, read_bytes
from placer.launch.reading import find_hosts, read_placement
from placer.launch.settings import Launch
from placer.limits import MAX_GPUS, MAX_SAMPLES
from placer.planning.plan_file import parse_plan
from placer.planning.results import Choices, Evaluation, Plan, SolverReport, Stage
from placer.planning.surroundings import Plans, big_enough_for_all, read_plans, surrounded
from placer.score import faults, step_time
from placer.score.background import BACKGROUND_ASSUMPTION, neighbours_of, refuse_overlap
from placer.score.paths import find_paths
from placer.score.rules import broken_rules
from placer.score.scorer import score_paths
from placer.solve.baselines.registry import USUAL, baseline_names, run_baselines
from placer.solve.degrees import refuse_if_too_big
from placer.solve.fitting import first_tries, fitting_sites, strictest_fit
from placer.solve.judge import Candidate, Judge, Leaders, Objective
from placer.solve.site import Site
from placer.solve.slots import Rules, usual_slot_size
from placer.solve.solver import Progress, Solver, Standing
from placer.solve.spares import choose_spares, spare_warnings
from placer.workload.recorded import Recorded
from placer.workload.workload import Workload


class _Flags(Schema):
    objective: Annotated[Objective, BeforeValidator(lower_case)] = "time"
    time_limit: Annotated[float, Field(gt=0)] | None = None
    seed: Annotated[int, Field(ge=0)]
    spares: Annotated[int, Field(ge=0, le=MAX_GPUS)] = 0
    samples: Annotated[int, Field(ge=2, le=MAX_SAMPLES)] | None


def plan(
    workload: Workload,
    fabric: Fabric | PathLike | None = None,
    *,
    objective: str = "time",
    time_limit: float | None = None,
    seed: int = 0,
    baselines: str | Iterable[str] = (),
    samples: int | None = None,
    ranks_per_host: int | None = None,
    allow_cross_rail: bool = False,
    allow_tp_across_hosts: bool = False,
    spares: int = 0,
    command: str | None = None,
    master_port: int | None = None,
    image: str | None = None,
    partition: str | None = None,
    fail: str | Sequence[str] | None = None,
    background: Plans | None = None,
    worst_failures: bool = False,
    progress: Progress | None = None,
) -> Plan:
    """Place a workload. A preset's name, or no fabric, builds one that is just big enough.

    `baselines` adds to the usual three. Ctrl-C during the search returns the best plan so far.
    `fail` names parts to take out, and `background` other jobs' plans to keep clear of.
    """
    started = time.monotonic()
    arguments, report = locals(), progress or (lambda _: None)
    flags = validate(_Flags, {name: arguments[name] for name in _Flags.model_fields}, None)
    rules = validate(Rules, {name: arguments[name] for name in Rules.model_fields}, None)
    given = {name: arguments[name] for name in Launch.model_fields if arguments[name] is not None}
    launch = validate(Launch, given, None)
    names = baseline_names([*USUAL, *baseline_names(baselines)])
    cluster = _as_fabric(fabric, workload, rules, fail, background, flags.spares)
    if workload.job:
        refuse_if_too_big(workload.job, cluster)
    if isinstance(workload.source, Recorded) and not workload.collectives:
        raise InputError(
            f"{workload.name} holds no call that moves data between ranks, so there is nothing to "
            "place by; `placer traffic` shows what was read."
        )

    report("Fitting the job to the free hosts")
    sites, kept_rules = strictest_fit(workload, cluster, rules, flags.seed, flags.spares)
    judge = Judge(workload, kept_rules, flags.objective, flags.seed, flags.samples)
    others, refusals = _baselines(names, sites, judge, report)
    first = _first_valid(others["best-fit"], sites, judge)
    leaders = Leaders(first, first)
    for candidate in others.values():
        leaders = judge.better(leaders, candidate, is_baseline=True)
    if spares:
        # Refuse now, not after the search, if there are too few.
        choose_spares(workload, leaders.chosen.placement, spares)
    standing, ended_by = Solver(sites, judge, leaders, report).run(started, flags.time_limit)
    solver = solver_report(standing, ended_by, time.monotonic() - started)

    report("Scoring")
    chosen = standing.leaders.chosen
    kept_spares = choose_spares(workload, chosen.placement, spares) if spares else ()
    warnings = spare_warnings(workload, chosen.placement, kept_spares)
    # The checker has the last word, whichever stage made the placement.
    violations = broken_rules(find_paths(workload, chosen.placement))
    return Plan(
        workload=workload,
        placement=chosen.placement,
        score=chosen.score,
        baselines={name: candidate.score for name, candidate in others.items()},
        baseline_placements={name: candidate.placement for name, candidate in others.items()},
        violations=tuple(violations.values()),
        assumptions=all_assumptions(
            workload, cluster, [*sites[0].slots.notes, *refusals, *warnings]
        ),
        solver=solver,
        choices=Choices(objective=flags.objective, seed=flags.seed, samples=samples, rules=rules),
        fewest_bytes=standing.leaders.passed_over,
        launch=launch,
        spares=kept_spares,
        worst_failures=faults.worst_failures(workload, chosen.placement, report)
        if worst_failures
        else None,
    )


def evaluate(
    workload: Workload,
    ranks: Placement | PathLike,
    fabric: Fabric | PathLike | None = None,
    *,
    seed: int = 0,
    baselines: str | Iterable[str] = (),
    samples: int | None = None,
    ranks_per_host: int | None = None,
    fail: str | Sequence[str] | None = None,
    background: Plans | None = None,
    worst_failures: bool = False,
    progress: Progress | None = None,
) -> Evaluation:
    """Score a placement, or a ranks.csv, plan.json or hostfile, and list the rules it breaks."""
    flags = validate(_Flags, {"seed": seed, "samples": samples}, None)
    rules = validate(Rules, {"ranks_per_host": ranks_per_host}, None)
    names = baseline_names(baselines)
    notes: list[str]
    if isinstance(ranks, Placement):
        cluster = _as_fabric(fabric or ranks.fabric, workload, rules, fail, background)
        placement, notes = _moved_to(ranks, cluster, workload, "The placement"), []
    else:
        cluster = _as_fabric(fabric, workload, rules, fail, background)
        placement, notes = _read(ranks, cluster, workload, rules)
    refuse_overlap(placement, "The placement", neighbours_of(cluster))
    paths = find_paths(workload, placement)
    others: dict[str, Candidate] = {}
    if names:
        sites = fitting_sites(workload, cluster, rules, flags.seed)
        judge = Judge(workload, rules, "time", flags.seed, flags.samples)
        others, refusals = _baselines(names, sites, judge, progress or (lambda _: None))
        notes += refusals
    score = score_paths(workload, paths, flags.seed, flags.samples)
    if paths.stops_job:
        score = score.model_copy(update=dict.fromkeys(("step_seconds", "step_breakdown")))
    return Evaluation(
        workload=workload,
        placement=placement,
        score=score,
        baselines={name: other.score for name, other in others.items()},
        baseline_placements={name: other.placement for name, other in others.items()},
        violations=tuple(broken_rules(paths).values()),
        assumptions=all_assumptions(workload, cluster, notes),
        worst_failures=faults.worst_failures(workload, placement, progress)
        if worst_failures
        else None,
    )


def quick_evaluation(workload: Workload, fabric: Fabric | PathLike | None) -> Evaluation:
    """The best-fit placement, or failing that any valid one, with no search."""
    cluster = _as_fabric(fabric, workload, Rules(), None, None)
    if workload.job:
        refuse_if_too_big(workload.job, cluster)
    sites, rules = strictest_fit(workload, cluster, Rules(), 0, 0)
    judge = Judge(workload, rules, "time", 0, None)
    others, _ = _baselines(["best-fit"], sites, judge, lambda _: None)
    found = _first_valid(others["best-fit"], sites, judge)
    notes = all_assumptions(workload, cluster, list(sites[0].slots.notes))
    return Evaluation(workload, found.placement, found.score, {}, (), notes)


def _first_valid(best_fit: Candidate, sites: list[Site], judge: Judge) -> Candidate:
    tries = (judge.examine("fit", placement) for placement in first_tries(sites[0]))
    return next(each for each in itertools.chain([best_fit], tries) if each.is_valid)


def _as_fabric(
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


def _read(
    path: PathLike, fabric: Fabric, workload: Workload, rules: Rules
) -> tuple[Placement, list[str]]:
    data = read_bytes(path)
    if not data.startswith(b"PAR1") and looks_like_json(text := decode(data, path)):
        return _moved_to(parse_plan(text, path).placement, fabric, workload, path), []
    usual = usual_slot_size(workload, fabric, rules)
    return read_placement(data, path, fabric, workload.ranks, rules.ranks_per_host, usual)


def _moved_to(
    placement: Placement, fabric: Fabric, workload: Workload, where: PathLike
) -> Placement:
    """The same hosts and GPUs, by name, on another fabric."""
    if placement.ranks != workload.ranks or placement.gpu.max() >= fabric.gpus_per_host:
        raise InputError(
            f"{where} has {placement.ranks:,} ranks on GPUs 0 to {placement.gpu.max()}, but the "
            f"job has {workload.ranks:,} and a host {fabric.gpus_per_host} GPUs; check the flags."
        )
    used, which = np.unique(placement.host, return_inverse=True)
    hosts = find_hosts(fabric, [placement.fabric.hosts[host] for host in used], where)
    return Placement(fabric, hosts[which], placement.gpu)


def _baselines(
    names: list[str], sites: list[Site], judge: Judge, report: Progress
) -> tuple[dict[str, Candidate], list[str]]:
    report("Placing the baselines")
    found = dict(run_baselines(names, sites, judge))
    notes = [f"{name} would refuse this job." for name, other in found.items() if other is None]
    placed = {name: other for name, other in found.items() if other}
    notes += [f"{name} breaks a hard rule." for name, other in placed.items() if not other.is_valid]
    return placed, notes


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
