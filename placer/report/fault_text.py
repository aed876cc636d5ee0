"""What a screen or a page says about failures and other jobs."""

from placer.errors import counted, some
from placer.fabric.state.damage import damage_notes
from placer.planning.results import Evaluation
from placer.score.faults import Failure
from placer.score.rules import RAIL_RULE


def background(result: Evaluation) -> list[str]:
    if not (others := result.background):
        return []
    return [
        f"{counted(others.gpus, 'GPU')} run {some(others.plans)}, which on average fill "
        f"{others.busiest_link_share * 100:.3g}% of their busiest link between switches."
    ]


def failure_rows(result: Evaluation) -> list[list[str]]:
    """Return a row per worst failure: tier, part, ranks cut off, wire time and any step time."""
    rows = []
    for failure in result.worst_failures or ():
        tier = f"{failure.tier} uplink" if failure.kind == "link" else failure.tier
        row = [tier, failure.part, f"{failure.ranks_cut_off:,}", _change(failure.wire_slowdown)]
        if result.score.step_seconds is not None:
            row.append(_change(failure.slowdown))
        rows.append(row)
    return rows


def failure_remarks(result: Evaluation) -> list[str]:
    failures = result.worst_failures or ()
    return [
        "These times assume evenly spread traffic, and that a GPU whose NIC is cut uses the "
        "nearest live NIC, as after a restart.",
        *(_breach(each) for each in failures if each.breaks_rules and not each.stops_job),
    ]


def other_assumptions(result: Evaluation) -> list[str]:
    """Return the assumptions that the list of failures does not already show."""
    shown = damage_notes(result.placement.fabric)
    return [note for note in result.assumptions if note not in shown]


def _breach(failure: Failure) -> str:
    why = f"the placement breaks a hard rule ({some(failure.breaks_rules)})"
    if RAIL_RULE in failure.breaks_rules:
        why = "DP traffic changes rails, which breaks a hard rule"
    return f"Without {failure.part} the job can run, but {why}; `evaluate --fail` exits with 4."


def _change(slowdown: float | None) -> str:
    return "stops" if slowdown is None else f"{slowdown - 1:+.1%}"
