"""Finds a placement."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from placer.fabric.graph import Fabric
from placer.files.documents import lower_case, validate
from placer.files.text import PathLike
from placer.launch.kubernetes import check_pod_template
from placer.launch.settings import Launchable, launch_settings
from placer.limits import MAX_GPUS
from placer.planning.results import Choices, Plan, Sampling
from placer.planning.steps import (
    all_assumptions,
    first_valid,
    place_baselines,
    prepare,
    solver_report,
)
from placer.planning.surroundings import Plans
from placer.planning.verdict import with_verdict
from placer.score import faults
from placer.score.paths import find_paths
from placer.score.rules import broken_rules
from placer.solve.baselines.registry import USUAL, baseline_names
from placer.solve.degrees import refuse_if_too_big
from placer.solve.fitting import strictest_fit
from placer.solve.judge import Judge, Objective
from placer.solve.slots import Rules
from placer.solve.solver import Progress, Solver
from placer.solve.spares import choose_spares, spare_warnings
from placer.workload.workload import Workload


class _Flags(Sampling):
    objective: Annotated[Objective, BeforeValidator(lower_case)] = "time"
    time_limit: Annotated[float, Field(gt=0)] | None = None
    spares: Annotated[int, Field(ge=0, le=MAX_GPUS)] = 0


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
    pod_template: PathLike | dict[str, Any] | None = None,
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
    launch = launch_settings(arguments)
    names = baseline_names([*USUAL, *baseline_names(baselines)])
    workload, cluster = prepare(workload, fabric, rules, fail, background, flags.spares)
    if workload.job:
        refuse_if_too_big(workload.job, cluster)

    report("Fitting the job to the free hosts")
    sites, kept_rules = strictest_fit(workload, cluster, rules, flags.seed, flags.spares)
    judge = Judge(workload, kept_rules, flags.objective, flags.seed, flags.samples)
    report("Placing the baselines")
    others = place_baselines(names, cluster, sites[0].slots.sizes, judge, with_rival=True)
    # A scattered job is no plan, however lucky its hashing.
    sound = (each for name, each in others.candidates.items() if name != "random")
    leaders = judge.leaders([first_valid(sites[0], judge), *sound])
    check_pod_template(Launchable(workload, leaders.chosen.placement, launch, (), Path()))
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
    found = Plan(
        workload=workload,
        placement=chosen.placement,
        score=chosen.score,
        baselines={},
        violations=tuple(violations.values()),
        assumptions=all_assumptions(
            workload, cluster, [*sites[0].slots.notes, *others.notes, *warnings]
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
    return with_verdict(found, others, judge)
