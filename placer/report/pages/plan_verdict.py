"""A plan's verdict in a sentence: the gain, the proof and the main risk."""

import math

from placer.errors import counted
from placer.planning.results import Plan
from placer.report.figures import UNSEEN, duration
from placer.report.plan_words import has_idle_gpus, is_too_good, rival_in_words, time_name

_STANDARD_ERRORS = 2
_SMALL = 0.01  # congestion that adds less is no risk to speak of


def verdict_sentence(plan: Plan) -> str:
    return f"{gain(plan)}; {proof(plan)}; the main risk is {main_risk(plan)}."


def gain(plan: Plan) -> str:
    score = plan.score
    opening = f"The predicted {time_name(score)} is {duration(score.seconds)}"
    if plan.rival is None:
        return opening
    other = plan.baselines[plan.rival]
    difference = score.seconds - other.seconds
    error = math.hypot(score.ecmp.comm_seconds_error, other.ecmp.comm_seconds_error)
    if abs(difference) <= max(_STANDARD_ERRORS * error, UNSEEN * other.seconds):
        time = "a tie with"
    else:
        time = f"{_share(difference, other.seconds)} {'longer' if difference > 0 else 'shorter'}"
        time += " than with"
    more = score.tier_bytes - other.tier_bytes
    sent = (
        f"{_share(more, other.tier_bytes)} {'more' if more > 0 else 'fewer'}" if more else "as many"
    )
    return f"{opening}, {time} {rival_in_words(plan)}, for {sent} tier bytes"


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


def gap_in_words(gap: float) -> str:
    """Rounded up, so that the claim stays true."""
    return f"{math.ceil(round(gap * 1000, 6)) / 1000:.1%}"


def main_risk(plan: Plan) -> str:
    score, network = plan.score, plan.placement.fabric.network
    if plan.violations:
        return f"that it breaks {counted(len(plan.violations), 'hard rule')}, as listed below"
    if is_too_good(plan):
        return "the prediction, since published gains from placement reach only about 11%"
    if network.routing == "pinned":
        return "that the times hold only if your network applies the pinned paths"
    phases = score.phases.values()
    unhindered = sum(phase.host_seconds for phase in phases)
    overload = sum(phase.even_seconds for phase in phases) - unhindered
    collisions = sum(phase.seconds - phase.even_seconds for phase in phases)
    if score.overloaded_cables and overload >= max(collisions, _SMALL * unhindered):
        cables = counted(score.overloaded_cables, "cable")
        return (
            f"{cables} slower than the NICs, which add {_share(overload, unhindered)} to wire time"
        )
    if score.ecmp.slowdown_p99 >= 1 + _SMALL:
        mean, p99 = (_share(x - 1, 1) for x in (score.ecmp.slowdown_mean, score.ecmp.slowdown_p99))
        return f"ECMP collisions, which add {mean} to network time on average and {p99} at p99"
    return "error in the prediction itself, as congestion between switches costs next to nothing"


def _share(part: float, whole: float) -> str:
    if not whole:
        return "some"
    share = abs(part) / whole
    return "under 0.01%" if share < 1e-4 else f"{share:,.{2 if share < 0.001 else 1}%}"
