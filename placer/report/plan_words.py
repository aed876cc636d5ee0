"""Says in words what a plan achieves, for the screen and the page alike."""

import math
from collections.abc import Iterable

import numpy as np

from placer.errors import counted
from placer.planning.joint_results import JointPlan
from placer.planning.results import Evaluation, Plan, Repair
from placer.report.figures import (
    UNSEEN,
    duration,
    gigabytes,
    job_title,
    signed_change,
)
from placer.score.records import Score

_BELIEVABLE_GAIN = 0.15
_MOST_CHANGES = 8
_STANDARD_ERRORS = 2


def job_heading(result: Evaluation) -> str:
    return job_title(result.workload, result.placement.fabric.gpu)


def hosts_heading(result: Evaluation) -> str:
    fabric = result.placement.fabric
    is_free = fabric.free.sum(axis=1) > 0
    used = is_free[np.unique(result.placement.host)]
    others = f", and {(~used).sum():,} more, not free" * (not used.all())
    return (
        f"{fabric.name}: uses {used.sum():,} of {counted(int(is_free.sum()), 'free host')}{others}"
    )


def own_name(plan: Plan) -> str:
    return "repaired" if plan.repair else "placer"


def time_name(score: Score) -> str:
    return "wire time" if score.step_seconds is None else "step time"


def rival_in_words(plan: Plan) -> str:
    best = "best" if plan.choices.objective == "time" else "leanest"
    return "the plan before" if plan.repair else f"the {best} baseline ({plan.rival})"


def verdict(plan: Plan) -> list[str]:
    if plan.rival is None:
        return []
    score, best = plan.score, plan.baselines[plan.rival]
    time = signed_change(score.seconds, best.seconds)
    time += " (within sampling error)" * (time != "equal" and is_tie(score, best))
    changes = [
        f"{time_name(score)} {time}",
        f"tier bytes {signed_change(score.tier_bytes, best.tier_bytes)}",
    ][:: 1 if plan.choices.objective == "time" else -1]
    doubt = " Published gains from placement reach about 11%, so distrust this one."
    sentences = [
        f"Against {rival_in_words(plan)}: {', '.join(changes)}.{doubt * is_too_good(plan)}"
    ]
    if faster := faster_baseline(plan):
        time = signed_change(score.seconds, plan.baselines[faster].seconds)
        sentences.append(f"Against the fastest baseline ({faster}): {time_name(score)} {time}.")
    return sentences


def is_too_good(plan: Plan) -> bool:
    if plan.rival is None or plan.score.step_seconds is None:
        return False
    return plan.score.seconds < (1 - _BELIEVABLE_GAIN) * plan.baselines[plan.rival].seconds


def has_idle_gpus(plan: Plan) -> bool:
    """Then the bound holds only for this way of sharing the ranks among hosts."""
    width = plan.placement.fabric.gpus_per_host
    return any(len(gpus) < width for _, gpus in plan.placement.slots[:-1])


def certificate(plan: Plan) -> list[str]:
    solver = plan.solver
    proof = "proved optimal" + " for these ranks per host" * has_idle_gpus(plan)
    if solver.status != "optimal" and not solver.bound and solver.ended_by != "effort":
        proof = "stopped before it had a lower bound"
    elif solver.status != "optimal":
        gap = gap_in_words(solver.gap) if solver.gap >= 0.001 else "under 0.1%"
        proof = f"lower bound {gigabytes(solver.bound)}, gap {gap}"
    sentences = [
        f"Fewest tier GB found: {gigabytes(solver.objective)} ({proof}), in {solver.seconds:.1f} s."
    ]
    if (other := plan.fewest_bytes) and other.phases:
        phase = max(other.phases, key=lambda p: other.phases[p].seconds - _seconds(plan.score, p))
        slower = duration(other.seconds - plan.score.seconds)
        sentences.append(
            f"The plan sends more because that layout is predicted {slower} slower: its {phase} "
            f"phase takes {duration(_seconds(other, phase))}, not "
            f"{duration(_seconds(plan.score, phase))}."
        )
    if solver.ended_by != "effort":
        cause = "was interrupted" if solver.ended_by == "interrupt" else "reached --time-limit"
        sentences.append(f"The search {cause}; this is the best placement it had found.")
    return sentences


def _seconds(score: Score, phase: str) -> float:
    return score.phases[phase].seconds if phase in score.phases else 0


def risks(score: Score) -> list[str]:
    ecmp, sentences = score.ecmp, []
    if ecmp.samples:
        sentences.append(
            f"ECMP collides in {ecmp.collision_probability:.0%} of {ecmp.samples:,} sampled "
            f"hashings; mean slowdown {ecmp.slowdown_mean:.3f} +/- {ecmp.slowdown_mean_error:.3f}."
        )
    if score.overloaded_cables:
        cables = counted(score.overloaded_cables, "cable")
        sentences.append(f"Even with no collisions, {cables} would be slower than the NICs.")
    return sentences


def replacements(repair: Repair) -> list[str]:
    changes = [
        f"ranks {x.first_rank}-{x.first_rank + x.ranks - 1}: "
        f"{x.old} ({'failed' if x.failed else 'healthy'}) > {x.new}"
        for x in repair.replacements
    ]
    if len(changes) > _MOST_CHANGES:
        more = len(changes) - _MOST_CHANGES + 1
        changes[_MOST_CHANGES - 1 :] = [f"and {more:,} more, in plan.json"]
    return changes


def is_tie(one: Score, other: Score) -> bool:
    """Whether ECMP's sampling could explain the difference in time."""
    error = math.hypot(one.ecmp.comm_seconds_error, other.ecmp.comm_seconds_error)
    return abs(one.seconds - other.seconds) <= max(_STANDARD_ERRORS * error, UNSEEN * other.seconds)


def faster_baseline(plan: Plan) -> str | None:
    """The fastest, if it beats both the plan and its rival; that takes the objective of bytes."""
    if plan.repair or plan.rival is None:
        return None
    name = min(plan.baselines, key=lambda name: plan.baselines[name].seconds)
    fastest, others = plan.baselines[name], (plan.score, plan.baselines[plan.rival])
    return (
        name
        if all(fastest.seconds < x.seconds and not is_tie(fastest, x) for x in others)
        else None
    )


def gap_in_words(gap: float) -> str:
    """Rounded up, so that the claim stays true."""
    return f"{math.ceil(round(gap * 1000, 6)) / 1000:.1%}"


def joint_heading(joint: JointPlan) -> str:
    return f"Placed {len(joint.plans)} of {counted(len(joint.folders), 'job')} together"


def waiting(joint: JointPlan) -> list[str]:
    return [f"{job.name} (priority {job.priority}): {job.reason}" for job in joint.waiting]


def warnings_in(assumptions: Iterable[str]) -> list[str]:
    return [note for note in assumptions if note.startswith("Warning:")]
