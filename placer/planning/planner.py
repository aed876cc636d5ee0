"""Finds a placement."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from placer.fabric.graph import Fabric
from placer.files.documents import lower_case, validate
from placer.files.text import PathLike
from placer.launch.frameworks.registry import refuse_if_command_cannot_start
from placer.launch.kubernetes.manifests import check_pod_template
from placer.launch.settings import Launchable, launch_settings
from placer.limits import MAX_GPUS
from placer.parallelize.degrees import refuse_if_too_big
from placer.planning.cluster_state import Plans, without_shared_hosts
from placer.planning.results import FEWEST_SAMPLES, Choices, Plan, Sampling
from placer.planning.steps import (
    Baselines,
    all_assumptions,
    first_valid,
    is_out_of_time,
    place_baselines,
    prepare,
    solver_report,
)
from placer.planning.verdict import with_verdict
from placer.progress import Progress, listening
from placer.score import faults
from placer.score.links.paths import find_paths
from placer.score.rules import broken_rules
from placer.score.timing.sampling import check_samples, is_beyond_usual, is_costly
from placer.solve.baselines.registry import USUAL, baseline_names
from placer.solve.candidates import Candidate, CandidateScorer, Objective
from placer.solve.problem.fitting import strictest_fit
from placer.solve.problem.host_pool import HostPool
from placer.solve.problem.slots import Rules
from placer.solve.repair.spares import check_spares, choose_spares, spare_warnings
from placer.solve.solver import SearchState, Solver
from placer.tracing.trace import Trace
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
    arguments = locals()
    flags = validate(_Flags, {name: arguments[name] for name in _Flags.model_fields}, None)
    rules = validate(Rules, {name: arguments[name] for name in Rules.model_fields}, None)
    launch = launch_settings(arguments)
    names = baseline_names([*USUAL, *baseline_names(baselines)])
    with listening(progress) as report:
        workload, cluster = prepare(workload, fabric, rules, fail, background, flags.spares)
        cluster = without_shared_hosts(cluster, launch.image)
        if workload.job:
            refuse_if_too_big(workload.job, cluster)
            refuse_if_command_cannot_start(workload.job, launch.command)
        if isinstance(workload.source, Trace):
            workload.source.refuse_unless_whole(workload.name)

        report("Fitting the job to the free hosts")
        pools, kept_rules = strictest_fit(workload, cluster, rules, flags.seed, flags.spares)
        scorer = CandidateScorer(workload, kept_rules, flags.objective, flags.seed, flags.samples)
        first = first_valid(pools[0], scorer)
        # Refuse now, not after the search.
        check_samples(workload, first.placement, flags.samples)
        check_pod_template(Launchable(workload, first.placement, launch, (), Path()))
        if spares:
            check_spares(workload, first.placement, spares)
        report("Placing the baselines")
        others = place_baselines(names, cluster, pools[0].slots.sizes, scorer, with_rival=True)
        # A scattered job is no plan, however lucky its hashing.
        sound = [each for name, each in others.candidates.items() if name != "random"]
        if flags.time_limit:
            others = _scored_in_time(others, scorer, started + flags.time_limit)
        state, ended_by = _search(pools, scorer, [first, *sound], started, flags, report)
        solver = solver_report(state, ended_by, time.monotonic() - started)

        report("Scoring")
        chosen = state.leaders.chosen
        kept_spares = choose_spares(workload, chosen.placement, spares) if spares else ()
        notes = [*pools[0].slots.notes, *others.notes]
        notes += spare_warnings(workload, chosen.placement, kept_spares)
        if is_out_of_time(workload, chosen.placement, ended_by):
            notes.append("To keep to --time-limit, guesses and more queue pairs were not tried.")
        # The checker has the last word, whichever stage made the placement.
        violations = broken_rules(find_paths(workload, chosen.placement))
        found = Plan(
            workload=workload,
            placement=chosen.placement,
            score=chosen.score,
            baselines={},
            violations=tuple(violations.values()),
            assumptions=all_assumptions(workload, cluster, notes),
            solver=solver,
            choices=Choices(
                objective=flags.objective, seed=flags.seed, samples=samples, rules=rules
            ),
            fewest_bytes=state.leaders.passed_over,
            launch=launch,
            spares=kept_spares,
            worst_failures=faults.worst_failures(workload, chosen.placement, report)
            if worst_failures
            else None,
        )
        return with_verdict(found, others, scorer)


def _scored_in_time(others: Baselines, scorer: CandidateScorer, deadline: float) -> Baselines:
    """Before the search, so that the limit covers it. Nothing rests on the costliest, `random`."""
    found = dict(others.candidates)
    for name, each in found.items():
        is_late = time.monotonic() > deadline
        if name == "random" and is_late and is_costly(scorer.workload, each.placement):
            found[name] = scorer.with_samples(FEWEST_SAMPLES).again(each)
        _ = found[name].score
    return others._replace(candidates=found)


def _search(
    pools: list[HostPool],
    scorer: CandidateScorer,
    starts: list[Candidate],
    started: float,
    flags: _Flags,
    report: Progress,
) -> tuple[SearchState, str]:
    """Many --samples are spent only on the placements that may be chosen in the end."""
    is_rough = is_beyond_usual(scorer.workload, starts[0].placement, scorer.samples)
    quick = scorer.with_samples(None) if is_rough else scorer
    solver = Solver(pools, quick, quick.leaders(map(quick.again, starts)), report)
    state, ended_by = solver.run(started, flags.time_limit)
    if is_rough:
        finalists = [*starts, *map(scorer.again, state.leaders.contenders)]
        state = replace(state, leaders=scorer.leaders(finalists))
    return state, ended_by
