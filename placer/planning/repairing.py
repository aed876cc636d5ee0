"""Replaces the failed hosts of a plan."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from placer.arrays import Bools, starts
from placer.errors import DoesNotFitError, UndecidedError, counted, some
from placer.fabric.graph import Fabric
from placer.fabric.placement import Placement
from placer.fabric.state.availability import HostSource
from placer.files.documents import Schema, validate
from placer.files.text import PathLike
from placer.launch.settings import Launch
from placer.planning.cluster_state import without_shared_hosts
from placer.planning.repair_pool import replacement_pool
from placer.planning.results import Plan, Repair, Replacement
from placer.planning.saved.plan_file import load_plan
from placer.planning.steps import all_assumptions, solver_report
from placer.planning.verdict import BEFORE, with_repair_verdict
from placer.score.links.paths import find_paths
from placer.score.rules import TP_RULE, broken_rules
from placer.solve.bounds.certificate import bound_for
from placer.solve.candidates import BestCandidates, Candidate, CandidateScorer
from placer.solve.control import SearchControl
from placer.solve.exact.feasibility import ExactSearch
from placer.solve.problem import weightings
from placer.solve.problem.fitting import UNDECIDED, breaches, loosest_pools, pool_of
from placer.solve.problem.host_pool import HostPool
from placer.solve.problem.slots import tp_joined_slots
from placer.solve.repair.in_place import RepairProblem, in_place
from placer.solve.repair.replacing import move_healthy_slots, place_lost_slots
from placer.solve.solver import SearchState


class _Flags(Schema):
    max_moves: Annotated[int, Field(ge=0)]


def repair(
    plan: Plan | PathLike,
    failed: HostSource = (),
    *,
    fail: str | Sequence[str] | None = None,
    available: HostSource | None = None,
    exclude: HostSource | None = None,
    partition: str | None = None,
    max_moves: int = 0,
) -> Plan:
    """A new plan without the failed hosts. At most `max_moves` healthy ranks change host.

    Replacements come from the plan's spares and `available`. Hosts that `available` shows to be
    down are replaced too.
    `fail` takes out switches or cables; hosts that lose a NIC or a route by it are replaced too.
    """
    started = time.monotonic()
    most = validate(_Flags, {"max_moves": max_moves}, None).max_moves
    old = plan if isinstance(plan, Plan) else load_plan(plan)
    choices = old.choices
    scorer = CandidateScorer(
        old.workload, choices.rules, choices.objective, choices.seed, choices.samples
    )
    replacements = replacement_pool(old, failed, fail, available, exclude, partition)
    fabric, lost, notes = replacements.fabric, replacements.lost, list(replacements.notes)

    # Hosts that were free for the first plan may have been taken, or have failed, since.
    usable = (
        replace(fabric, free=fabric.free & replacements.held[:, None])
        if available is None
        else fabric
    )
    usable = without_shared_hosts(usable, old.launch.image, own=replacements.held)
    pool, leaders, simple = _search(
        old.placement, usable, lost, scorer, min(most, old.workload.ranks), available is None
    )
    if not lost.any():
        notes.append(
            "The plan uses none of the failed hosts, so no rank moves."
            if failed
            else "No host of the plan loses a NIC or a route, so no rank moves."
        )
    if 0 < most < (smallest := int(pool.slots.sizes.min())):
        notes.append(
            f"Warning: --max-moves counts ranks, and a host has {smallest}; none may move."
        )
    arrivals = np.setdiff1d(leaders.chosen.placement.host, old.placement.host)
    if lame := [fabric.hosts[host] for host in arrivals if not fabric.nic_up[host].all()]:
        notes.append(f"Warning: for want of others, hosts with a NIC down stand in: {some(lame)}.")

    pools = loosest_pools(old.workload, replace(pool, fabric=fabric), choices.rules)
    state = SearchState(leaders, bound_for(old.workload, pools, SearchControl(choices.seed)))
    new = replace(leaders.chosen.placement, fabric=fabric)
    unused = set(np.array(fabric.hosts)[fabric.free.any(axis=1)]) - set(new.hosts)
    repaired = replace(
        old,
        placement=new,
        score=leaders.chosen.score,
        baselines={BEFORE: old.score} | ({simple.origin: simple.score} if simple else {}),
        baseline_placements={BEFORE: replace(old.placement, fabric=fabric)},
        violations=tuple(broken_rules(find_paths(old.workload, new)).values()),
        assumptions=all_assumptions(old.workload, fabric, notes),
        solver=solver_report(state, "effort", time.monotonic() - started),
        fewest_bytes=leaders.passed_over,
        spares=tuple(host for host in old.spares if host in unused),
        repair=_changes(old.placement, new, lost),
        failed=replacements.failed,
        worst_failures=None,
        saved_what_if=None,
        launch=validate(
            Launch, old.launch.model_dump() | {"partition": partition or old.launch.partition}, None
        ),
    )
    return with_repair_verdict(repaired)


def _search(
    old: Placement,
    fabric: Fabric,
    lost: Bools,
    scorer: CandidateScorer,
    most: int,
    only_spares: bool,
) -> tuple[HostPool, BestCandidates, Candidate | None]:
    """The best repair, and the one that takes the first replacements by name if that is valid."""
    faults: dict[str, str] = {}
    mates = 0
    for around in in_place(scorer.workload, old, fabric, lost):
        sizes = around.pool.slots.sizes
        unit = tp_joined_slots(scorer.workload, around.pool.slots)
        with_mates = np.isin(unit, unit[lost])
        mates = int(sizes[with_mates & ~lost].sum())
        # Where a rack has no replacement, the whole TP group has to go elsewhere.
        for loose in [lost, with_mates][: 1 + (0 < mates <= most)]:
            tried = _candidates(around, loose, scorer, most)
            if any(candidate.is_valid for candidate in tried):
                by_name = tried[0] if tried[0].is_valid and lost.any() else None
                return around.pool, scorer.leaders(tried), by_name
            faults = breaches(find_paths(scorer.workload, tried[-1].placement), scorer.rules)
    search = ExactSearch(scorer.workload, fabric, scorer.rules, scorer.seed)
    answer = search.around(old, lost, most)
    if found := answer.placement:
        return (
            pool_of(scorer.workload, found),
            scorer.leaders([scorer.examine("repair", found)]),
            None,
        )
    why = _refusal(old, fabric, lost, faults, mates if mates > most else 0, only_spares)
    raise DoesNotFitError(why) if answer.is_proved else UndecidedError(f"{UNDECIDED} {why}")


def _candidates(
    around: RepairProblem, loose: Bools, scorer: CandidateScorer, most: int
) -> list[Candidate]:
    pool, control = around.pool, SearchControl(scorer.seed)
    problems = [weightings.for_repair(pool)]
    if scorer.objective == "time":
        problems.append(weightings.for_repair(pool, for_time=True))
    found = [("name-order", around.by_name())]
    for problem in problems if loose.any() else ():
        found.append(
            ("repair", place_lost_slots(problem, np.where(loose, -1, around.home), control))
        )
        if most >= pool.slots.sizes.min():
            found.append(
                ("repair", move_healthy_slots(problem, around.home, found[-1][1], most, control))
            )
    distinct = {assignment.tobytes(): (name, assignment) for name, assignment in reversed(found)}
    in_order = [distinct[key] for key in dict.fromkeys(each.tobytes() for _, each in found)]
    return [scorer.examine(name, around.placement(assignment)) for name, assignment in in_order]


def _refusal(
    old: Placement,
    fabric: Fabric,
    lost: Bools,
    faults: dict[str, str],
    mates: int,
    only_spares: bool,
) -> str:
    names = [host for host, is_lost in zip(old.hosts, lost, strict=True) if is_lost]
    replacing = f"Replacing {counted(len(names), 'host')} ({some(names)})"
    more = "name more hosts with --available"
    if only_spares:
        more = "say which hosts are free now with --available, as in `--available slurm`"
    if TP_RULE in faults and mates:
        return (
            f"{replacing} would split a TP group between NVLink domains; give --max-moves {mates} "
            f"so that the whole group can move, or to use one in the same rack, {more}."
        )
    afresh = f"{more}, or start afresh with `placer plan --from`."
    if faults:
        return f"{replacing} breaks a hard rule: {next(iter(faults.values()))[:-1]}; {afresh}"
    size = max(len(gpus) for (_, gpus), is_lost in zip(old.slots, lost, strict=True) if is_lost)
    free = fabric.free.sum(axis=1) * ~np.isin(np.arange(len(fabric.hosts)), old.host)
    is_near = np.isin(fabric.host_groups[-1], fabric.host_groups[-1][old.host])
    counts = {
        "fit": (free >= size) & is_near,
        "have too few GPUs free": (free > 0) & (free < size),
        "are on another island": (free >= size) & ~is_near,
    }
    words = ", ".join(f"{x.sum():,} {why}" for why, x in counts.items() if why == "fit" or x.any())
    has = f"of the {'spares' if only_spares else 'other free hosts'} {words}"
    if only_spares and not free.any():
        has = "the plan has no spare left"
    return f"{replacing} needs as many with {counted(size, 'free GPU')}, but {has}; {afresh}"


def _changes(old: Placement, new: Placement, lost: Bools) -> Repair:
    sizes = np.array([len(gpus) for _, gpus in old.slots])
    rows = zip(old.hosts, new.hosts, starts(sizes).tolist(), sizes.tolist(), lost, strict=True)
    changes = [
        Replacement(old=before, new=after, first_rank=first, ranks=size, failed=is_lost)
        for before, after, first, size, is_lost in rows
        if is_lost or before != after
    ]
    moved = sum(change.ranks for change in changes if not change.failed)
    return Repair(replacements=tuple(changes), healthy_ranks_moved=moved)
