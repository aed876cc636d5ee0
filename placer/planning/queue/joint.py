"""Places several waiting jobs together. docs/queue.md explains the method."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from placer.errors import DoesNotFitError, InputError, UndecidedError, quoted
from placer.fabric.graph import Fabric
from placer.fabric.loader import fabric_loader
from placer.files.documents import validate
from placer.files.text import PathLike
from placer.limits import MAX_WAITING_JOBS
from placer.planning.cluster_state import (
    Plans,
    big_enough_for_all,
    read_plans,
    with_failures_and_tenants,
    without_shared_hosts,
)
from placer.planning.evaluating import evaluate
from placer.planning.planner import plan as plan_one
from placer.planning.queue.joint_results import JointPlan, Waiting, folder_names
from placer.planning.queue.queue_file import QueuedJob, read_queue
from placer.planning.results import Plan
from placer.planning.verdict import judged_afresh
from placer.progress import Progress
from placer.solve.baselines.registry import USUAL, baseline_names
from placer.solve.preference import gain_needed
from placer.solve.problem.fitting import UNDECIDED
from placer.solve.problem.slots import Rules, big_enough, usual_slot_size
from placer.workload.workload import Workload

Placed = dict[str, Plan]

_NOISE = 1e-4  # a smaller change in mean step time counts as none
_LAST_PORT = 65535


def plan_jobs(
    jobs: PathLike | Mapping[str, Workload],
    fabric: Fabric | PathLike | None = None,
    *,
    fail: str | Sequence[str] | None = None,
    background: Plans | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> JointPlan:
    """Place the jobs of a table, or named workloads, on GPUs of their own.

    `options` are those of `plan`, for every job, and of `load_fabric`. A preset grows to hold all.
    """
    queue = sorted(_queue(jobs), key=lambda job: -job.priority)
    of_plan = inspect.signature(plan_one).parameters
    cluster = {k: v for k, v in options.items() if k not in of_plan or k == "partition"}
    options = {k: v for k, v in options.items() if k in of_plan and v is not None}
    report = progress or (lambda _: None)
    if isinstance(fabric, Fabric):
        cluster.pop("partition", None)
    load = fabric_loader(fabric, cluster)
    site, workloads, reasons = load(sum(job.gpus for job in queue)), {}, {}
    for job in queue:
        report(f"Choosing degrees for {quoted(job.name)}")
        try:
            workloads[job.name] = job.workload(site)
        except DoesNotFitError as error:
            reasons[job.name] = str(error)
    others = read_plans(background)
    site = with_failures_and_tenants(
        _holding_all(site, workloads, load, options, others), fail, others
    )
    planner = _Planner(site, {job.name: job for job in queue}, workloads, options, report, reasons)
    return planner.run()


def _queue(jobs: PathLike | Mapping[str, Workload]) -> list[QueuedJob]:
    if not isinstance(jobs, Mapping):
        return read_queue(jobs)
    if not 1 <= len(jobs) <= MAX_WAITING_JOBS:
        raise InputError(f"There are {len(jobs):,} jobs; give 1 to {MAX_WAITING_JOBS}.")
    return [QueuedJob(name, workload, workload.ranks) for name, workload in jobs.items()]


def _holding_all(
    fabric: Fabric,
    workloads: Mapping[str, Workload],
    load: Callable[[int], Fabric],
    options: Mapping[str, Any],
    others: Placed,
) -> Fabric:
    """Load a preset again, with NVLink domains of its own for each job and its spares."""
    rules = validate(Rules, {k: v for k, v in options.items() if k in Rules.model_fields}, None)
    per_domain, spares = fabric.domain_gpus // fabric.gpus_per_host, options.get("spares", 0)
    hosts = {}
    for name, workload in workloads.items():
        slots = -(-workload.ranks // usual_slot_size(workload, fabric, rules))
        if per_domain > 1:
            # Some hosts of a rack may be of no use to the job.
            slots = max(slots, _hosts_in_racks(fabric, workload, rules))
        hosts[name] = -(-(slots + spares) // per_domain) * per_domain
    for name, workload in workloads.items():
        rest = sum(hosts.values()) - hosts[name] + spares
        fabric = big_enough_for_all(fabric, workload, rules, load, rest, others)
    return fabric


def _hosts_in_racks(fabric: Fabric, workload: Workload, rules: Rules) -> int:
    asked = [0]

    def note(gpus: int) -> Fabric:
        asked.append(gpus)
        return fabric

    # With as many spares as the fabric has hosts, it always asks for a larger one.
    big_enough(fabric, workload, rules, note, len(fabric.hosts))
    return asked[-1] // fabric.gpus_per_host - len(fabric.hosts)


@dataclass(eq=False)
class _Planner:
    fabric: Fabric
    jobs: dict[str, QueuedJob]  # highest priority first
    workloads: dict[str, Workload]
    options: dict[str, Any]
    report: Progress
    reasons: dict[str, str]

    def run(self) -> JointPlan:
        first = self._in_turn(self.workloads, {})
        if not first:
            name = next(iter(self.jobs))
            is_sure = not any(why.startswith(UNDECIDED) for why in self.reasons.values())
            error, outcome = (
                (DoesNotFitError, "fits") if is_sure else (UndecidedError, "was placed")
            )
            raise error(f"No job {outcome}; for {quoted(name)}: {self.reasons[name]}")
        best = first = self._scored(first)
        interrupted = False
        try:
            for order in self._orders(first):
                found = self._in_turn(order, {})
                if found.keys() == first.keys():
                    rest = [name for name in self.workloads if name not in found]
                    best = self._better(best, self._scored(self._in_turn(rest, found)))
            for name in list(best) if len(best) > 1 else ():
                best = self._moved(name, best)
            # This also words each reason for what is finally free.
            best = self._in_turn([name for name in self.workloads if name not in best], best)
        except KeyboardInterrupt:
            interrupted = True
        self.report("Scoring each job beside the others")
        plans = _with_own_ports(self._scored(best, is_final=True))
        waiting = [
            Waiting(job.name, job.gpus, job.priority, self.reasons[job.name])
            for job in reversed(self.jobs.values())
            if job.name not in plans
        ]
        before = plans if _same_places(first, plans) else first
        return JointPlan(
            fabric=self.fabric,
            plans=plans,
            waiting=tuple(waiting),
            one_by_one={name: plan.score for name, plan in before.items()},
            folders=folder_names(self.jobs),
            assumptions=_shared_assumptions(plans),
            interrupted=interrupted,
        )

    def _orders(self, placed: Placed) -> list[tuple[str, ...]]:
        """Largest first, busiest on the wire first, and backwards."""
        orders = [
            placed,
            sorted(placed, key=lambda name: -self.workloads[name].ranks),
            sorted(placed, key=lambda name: -_network_need(placed[name])),
            reversed(placed),
        ]
        return list(dict.fromkeys(tuple(order) for order in orders))[1:]

    def _in_turn(self, names: Iterable[str], placed: Placed) -> Placed:
        placed = dict(placed)
        for name in names:
            try:
                placed[name] = self._plan(name, placed)
            except DoesNotFitError as error:
                self.reasons[name] = str(error).replace("by --background", "by other jobs")
        return placed

    def _moved(self, name: str, placed: Placed) -> Placed:
        """Plan one job again beside all the rest, and keep the result if it is better for all."""
        with contextlib.suppress(DoesNotFitError):
            moved = placed | {name: self._plan(name, placed)}
            if not _same_places(moved, placed):
                return self._better(placed, self._scored(moved))
        return placed

    def _plan(self, name: str, placed: Placed) -> Plan:
        self.report(f"Placing {quoted(name)}")
        command = {"command": own} if (own := self.jobs[name].command) else {}
        options: dict[str, Any] = self.options | command | {"worst_failures": False}
        fabric = without_shared_hosts(self._beside(name, placed), options.get("image"))
        plan = plan_one(self.workloads[name], fabric, **options)
        if plan.solver.ended_by == "interrupt":
            raise KeyboardInterrupt
        return plan

    def _beside(self, name: str, placed: Placed) -> Fabric:
        return with_failures_and_tenants(
            self.fabric, None, {k: v for k, v in placed.items() if k != name}
        )

    def _scored(self, placed: Placed, is_final: bool = False) -> Placed:
        """In order of priority. A job's load depends on its step time, so they are scored twice."""
        if len(placed) == 1 and not self.options.get("worst_failures"):
            return placed
        for is_last in (False, is_final):
            names = [name for name in self.jobs if name in placed]
            placed = {name: self._rescored(name, placed, is_last) for name in names}
        return placed

    def _rescored(self, name: str, placed: Placed, in_full: bool) -> Plan:
        plan, choices = placed[name], placed[name].choices
        subject = plan.workload, plan.placement, self._beside(name, placed)
        flags: dict[str, Any] = {
            "seed": choices.seed,
            "samples": choices.samples,
            "ranks_per_host": choices.rules.ranks_per_host,
            "worst_failures": in_full and self.options.get("worst_failures", False),
        }
        found = evaluate(*subject, **flags)
        plan = replace(
            plan,
            placement=found.placement,
            score=found.score,
            assumptions=tuple(dict.fromkeys([*plan.assumptions, *found.assumptions])),
            worst_failures=found.worst_failures,
            fewest_bytes=None,  # it was scored beside other neighbours
        )
        names = baseline_names([*USUAL, *baseline_names(self.options.get("baselines", ()))])
        return judged_afresh(plan, names) if in_full else plan

    def _better(self, old: Placed, new: Placed) -> Placed:
        """More jobs by priority; then fewer tier bytes, unless shorter steps are worth more."""
        if old.keys() != new.keys():
            return max(old, new, key=lambda placed: [name in placed for name in self.jobs])
        change = step_change(
            [(old[k].placement.ranks, old[k].score.seconds, new[k].score.seconds) for k in old]
        )
        before, now = (sum(plan.score.tier_bytes for plan in x.values()) for x in (old, new))
        if before == now:
            return new if change < -_NOISE else old
        if next(iter(old.values())).choices.objective == "bytes":
            return new if now < before else old
        if now < before:
            return old if change / (1 + change) > gain_needed(before, now) else new
        return new if -change > gain_needed(now, before) else old


def step_change(jobs: Sequence[tuple[int, float, float]]) -> float:
    """From each job's GPUs, old time and new time. A geometric mean, so that it ranks both ways."""
    logs = (gpus * math.log(new / old) for gpus, old, new in jobs if old and new)
    return math.expm1(sum(logs) / sum(gpus for gpus, _, _ in jobs))


def _network_need(plan: Plan) -> float:
    return plan.score.tier_bytes / plan.score.seconds if plan.score.seconds else 0


def _same_places(one: Placed, other: Placed) -> bool:
    return one.keys() == other.keys() and all(
        one[name].placement.slots == other[name].placement.slots for name in one
    )


def _with_own_ports(plans: Placed) -> Placed:
    """Jobs whose rank 0 shares a host cannot listen on the same port."""
    found: Placed = {}
    for name, plan in plans.items():
        host, port = plan.placement.host[0], plan.launch.master_port
        before = sum(other.placement.host[0] == host for other in found.values())
        port += int(before if port + len(plans) <= _LAST_PORT else -before)
        found[name] = replace(plan, launch=plan.launch.model_copy(update={"master_port": port}))
    return found


def _shared_assumptions(plans: Placed) -> tuple[str, ...]:
    first, *rest = (plan.assumptions for plan in plans.values())
    return tuple(note for note in first if all(note in other for other in rest))
