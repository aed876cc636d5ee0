"""What a screen or a page says about failures and other jobs."""

from placer.errors import counted, some
from placer.fabric.state.damage import damage_notes
from placer.planning.results import Evaluation
from placer.score.faults import Failure
from placer.score.rules import RAIL_RULE


def background(result: Evaluation) -> list[str]:
    if not (others := result.background):
        return []
    sentence = (
        f"{counted(others.gpus, 'GPU')} run {some(others.plans)}, which on average fill "
        f"{others.busiest_link_share * 100:.3g}% of their busiest link between switches."
    )
    return [sentence]


def failure_rows(result: Evaluation) -> list[list[str]]:
    """The tier, the part, the ranks cut off, and the change in wire time and any step time."""
    return [
        [
            failure.tier + " uplink" * (failure.kind == "link"),
            failure.part,
            f"{failure.ranks_cut_off:,}",
            _change(failure.wire_slowdown),
            *[_change(failure.slowdown)] * (result.score.step_seconds is not None),
        ]
        for failure in result.worst_failures or ()
    ]


def failure_remarks(result: Evaluation) -> list[str]:
    failures = result.worst_failures or ()
    return [
        "These times assume evenly spread traffic, and that a GPU whose NIC is cut uses the "
        "nearest live NIC, as after a restart.",
        *(_breach(each) for each in failures if each.breaks_rules and not each.stops_job),
    ]


def other_assumptions(result: Evaluation) -> list[str]:
    """Those that are not about failures or other jobs."""
    shown = damage_notes(result.placement.fabric)
    return [note for note in result.assumptions if note not in shown]


def _breach(failure: Failure) -> str:
    why = f"the placement breaks a hard rule ({some(failure.breaks_rules)})"
    if RAIL_RULE in failure.breaks_rules:
        why = "DP traffic changes rails, which breaks a hard rule"
    return f"Without {failure.part} the job can run, but {why}; `evaluate --fail` exits with 4."


def _change(slowdown: float | None) -> str:
    return "stops" if slowdown is None else f"{slowdown - 1:+.1%}"
