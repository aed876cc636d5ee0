"""Says in words what a plan achieves, for the screen and the page alike."""

import math

import numpy as np

from placer.errors import counted
from placer.planning.plan import Plan
from placer.planning.queue.joint_results import JointPlan
from placer.planning.results import Evaluation, Repair
from placer.planning.saved.plan_file import Replaced
from placer.report.figures import gigabytes, job_title
from placer.score.records import Score
from placer.units import duration

_MOST_CHANGES = 8


def job_heading(result: Evaluation) -> str:
    return job_title(result.workload, result.placement.fabric.gpu)


def hosts_heading(result: Evaluation) -> str:
    fabric = result.placement.fabric
    is_free = fabric.free.sum(axis=1) > 0
    used = is_free[np.unique(result.placement.host)]
    others = "" if used.all() else f", and {(~used).sum():,} more, not free"
    return (
        f"{fabric.name}: uses {used.sum():,} of {counted(int(is_free.sum()), 'free host')}{others}"
    )


def own_name(plan: Plan) -> str:
    return "repaired" if plan.repair else "placer"


def time_name(score: Score) -> str:
    return "wire time" if score.step_seconds is None else "step time"


def certificate(plan: Plan, timed: bool = True) -> list[str]:
    sent, seconds = gigabytes(plan.score.tier_bytes), plan.solver.seconds
    took = f", and was found in {seconds:.1f} s" if timed and seconds is not None else ""
    sentences = [f"The plan sends {sent} tier GB ({_proof(plan)}){took}."]
    if (other := plan.fewest_bytes) and other.phases:
        phase = max(other.phases, key=lambda p: other.phases[p].seconds - _seconds(plan.score, p))
        sentences.append(
            f"A layout with {gigabytes(other.tier_bytes)} tier GB was passed over as slower: it "
            f"takes {duration(other.seconds)}, and its {phase} phase "
            f"{duration(_seconds(other, phase))} against the plan's "
            f"{duration(_seconds(plan.score, phase))}."
        )
    return sentences


def _proof(plan: Plan) -> str:
    """Say how much of the plan's tier bytes another placement might save."""
    size, bound = plan.score.tier_bytes, plan.solver.bound
    if size and not bound:
        return "no lower bound is proved"
    if size and size > bound:
        # Rounded up, so that the claim stays true.
        gap = math.ceil(round((size - bound) / size * 1000, 6)) / 1000
        return f"lower bound {gigabytes(bound)}, gap {gap:.1%}"
    # With idle GPUs, the bound holds only for this way of sharing the ranks among hosts.
    width = plan.placement.fabric.gpus_per_host
    has_idle_gpus = any(len(gpus) < width for _, gpus in plan.placement.slots[:-1])
    return "proved optimal for these ranks per host" if has_idle_gpus else "proved optimal"


def early_end(plan: Plan) -> list[str]:
    if plan.solver.ended_by == "effort":
        return []
    cause = "was interrupted" if plan.solver.ended_by == "interrupt" else "reached --time-limit"
    return [f"The search {cause}; this is the best placement it had found."]


def replaced_plan(replaced: Replaced) -> str:
    return f"Replaced the plan for {replaced.job}; kept as {replaced.kept_as}."


def _seconds(score: Score, phase: str) -> float:
    return score.phases[phase].seconds if phase in score.phases else 0


def risks(score: Score) -> list[str]:
    ecmp, sentences = score.ecmp, []
    if ecmp.samples:
        sentences.append(
            f"ECMP collides in {ecmp.collision_probability:.0%} of {ecmp.samples:,} sampled "
            f"hashings; mean slowdown {ecmp.slowdown_mean:.2f} +/- {ecmp.slowdown_mean_error:.2f}."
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


def joint_heading(joint: JointPlan) -> str:
    return f"Placed {len(joint.plans)} of {counted(len(joint.folders), 'job')} together"


def waiting(joint: JointPlan) -> list[str]:
    return [f"{job.name} (priority {job.priority}): {job.reason}" for job in joint.waiting]
