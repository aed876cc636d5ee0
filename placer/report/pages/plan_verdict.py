"""A plan's verdict in a sentence: the gain, the proof and the main risk."""

import math

from placer.errors import counted
from placer.planning.results import Plan
from placer.report.figures import UNSEEN, duration, gigabytes
from placer.report.plan_words import (
    faster_baseline,
    gap_in_words,
    has_idle_gpus,
    is_tie,
    is_too_good,
    rival_in_words,
    time_name,
    warnings_in,
)
from placer.score.paths import Paths
from placer.score.rules import broken_rules
from placer.score.scorer import score_paths

_SMALL = 0.01  # congestion that adds less is no risk to speak of


def verdict_sentence(plan: Plan) -> str:
    return f"{gain(plan)}; {proof(plan)}; the main risk is {main_risk(plan)}."


def gain(plan: Plan) -> str:
    score = plan.score
    opening = f"The predicted {time_name(score)} is {duration(score.seconds)}"
    if plan.rival is None:
        return opening
    rival, faster = rival_in_words(plan), faster_baseline(plan)
    timed, other = plan.baselines[faster or plan.rival], plan.baselines[plan.rival]
    longer, more = score.seconds - timed.seconds, score.tier_bytes - other.tier_bytes
    time = f"{_share(longer, timed.seconds)} {'longer' if longer > 0 else 'shorter'} than with"
    size = _share(more, other.tier_bytes) if other.tier_bytes else f"{gigabytes(more)} GB"
    sent = f"{size} {'more' if more > 0 else 'fewer'}" if more else "as many"
    if faster:
        against = f"the fastest baseline ({faster})"
        return (
            f"{opening}, {time} {against}, for {sent} tier bytes {'than' if more else 'as'} {rival}"
        )
    time = "a tie with" if is_tie(score, timed) else time
    return f"{opening}, {time} {rival}, for {sent} tier bytes"


def certified_gap(plan: Plan) -> float | None:
    """Of this placement. The solver's gap is that of the leanest, which may have been slower."""
    size, bound = plan.score.tier_bytes, plan.solver.bound
    if size and not bound:
        return None
    return max(0, size - bound) / size if size else 0


def proof(plan: Plan) -> str:
    gap = certified_gap(plan)
    if gap is None:
        return "no lower bound on its tier bytes is proved"
    other = "no placement" + " with these ranks per host" * has_idle_gpus(plan)
    if not gap:
        return f"{other} can send fewer tier bytes"
    return f"{other} can save more than {gap_in_words(gap)} of its tier bytes"


def main_risk(plan: Plan) -> str:
    score, fabric = plan.score, plan.placement.fabric
    if plan.violations:
        return f"that it breaks {counted(len(plan.violations), 'hard rule')}, as listed below"
    if warnings := warnings_in(plan.assumptions):
        return f"in its inputs, which raised {counted(len(warnings), 'warning')}, listed below"
    if is_too_good(plan):
        return "the prediction, since published gains from placement reach only about 11%"
    phases = score.phases.values()
    unhindered = sum(phase.host_seconds for phase in phases)
    overload = sum(phase.even_seconds for phase in phases) - unhindered
    collisions = sum(phase.seconds - phase.even_seconds for phase in phases)
    if score.overloaded_cables and overload >= max(collisions, _SMALL * unhindered):
        cables = counted(score.overloaded_cables, "cable")
        return (
            f"{cables} slower than the NICs, which add {_share(overload, unhindered)} to wire time"
        )
    if fabric.network.routing == "pinned" and score.cross_spine_bytes:
        return "that the times hold only if your network applies the pinned paths"
    if score.ecmp.slowdown_p99 >= 1 + _SMALL:
        mean, p99 = (_share(x - 1, 1) for x in (score.ecmp.slowdown_mean, score.ecmp.slowdown_p99))
        return f"ECMP collisions, which add {mean} to network time on average and {p99} at p99"
    if plan.damage:
        return "the failed parts of the fabric, listed below"
    return "error in the prediction itself, as congestion between switches costs next to nothing"


def discrepancy(plan: Plan, paths: Paths) -> str | None:
    """The charts are worked out afresh, so they must agree with the score that was saved."""
    saved, now = (
        plan.score,
        score_paths(plan.workload, paths, plan.choices.seed, plan.choices.samples),
    )
    is_same = math.isclose(saved.tier_bytes, now.tier_bytes, rel_tol=UNSEEN) and (
        math.isclose(saved.seconds, now.seconds, rel_tol=_SMALL / 10) or is_tie(saved, now)
    )
    broken = len(broken_rules(paths))
    if is_same and broken <= len(plan.violations):
        return None
    return (
        f"Do not trust the verdict and the scores below: this plan now scores "
        f"{duration(now.seconds)} and {gigabytes(now.tier_bytes)} tier GB, and breaks "
        f"{counted(broken, 'hard rule')}. It was edited, or made by another version of placer; "
        "use `placer evaluate`, or plan again."
    )


def _share(part: float, whole: float) -> str:
    share = abs(part) / whole if whole else 0
    return "under 0.01%" if share < 1e-4 else f"{share:,.{2 if share < 0.001 else 1}%}"
