"""What `plan` and `evaluate` print about failures and other jobs."""

from rich.console import Console

from placer.errors import counted, some
from placer.fabric.damage import damage_notes
from placer.planning.results import Evaluation
from placer.planning.surroundings import ELSEWHERE
from placer.report.screens.terminal import plain, print_list, print_table
from placer.score.faults import Failure
from placer.score.rules import RAIL_RULE


def print_trouble(console: Console, result: Evaluation) -> None:
    print_list(console, "Failures", damage_notes(result.placement.fabric))
    if others := result.background:
        sentence = (
            f"{counted(others.gpus, 'GPU')} run {some(others.plans)}, which on average fill "
            f"{others.busiest_link_share * 100:.3g}% of their busiest link between switches."
        )
        print_list(console, "Background", [sentence, *_warnings(result)])
    if result.worst_failures:
        _print_worst(console, result.worst_failures, result.score.step_seconds is not None)


def other_assumptions(result: Evaluation) -> list[str]:
    """Those that `print_trouble` has not shown."""
    shown = (*damage_notes(result.placement.fabric), *_warnings(result))
    return [note for note in result.assumptions if note not in shown]


def _warnings(result: Evaluation) -> list[str]:
    return [note for note in result.assumptions if note.startswith(ELSEWHERE)]


def _print_worst(console: Console, failures: tuple[Failure, ...], has_steps: bool) -> None:
    rows = [
        [
            failure.tier + " uplink" * (failure.kind == "link"),
            failure.part,
            f"{failure.ranks_cut_off:,}",
            _change(failure.wire_slowdown),
            *[_change(failure.slowdown)] * has_steps,
        ]
        for failure in failures
    ]
    titles = ["worst single\nfailure", "--fail", "ranks\ncut off", "wire\ntime"]
    console.print()
    print_table(console, [*titles, *["step\ntime"] * has_steps], rows, words=(0, 1))
    console.print(
        plain(
            "These times assume evenly spread traffic, and that a GPU whose NIC is cut uses the "
            "nearest live NIC, as after a restart."
        )
    )
    for failure in failures:
        if failure.breaks_rules and not failure.stops_job:
            console.print(plain(_breach(failure)))


def _breach(failure: Failure) -> str:
    why = f"the placement breaks a hard rule ({some(failure.breaks_rules)})"
    if RAIL_RULE in failure.breaks_rules:
        why = "DP traffic changes rails, which breaks a hard rule"
    return f"Without {failure.part} the job can run, but {why}; `evaluate --fail` exits with 4."


def _change(slowdown: float | None) -> str:
    return "stops" if slowdown is None else f"{slowdown - 1:+.2%}"
