"""What `plan` and `evaluate` print about failures and other jobs."""

from rich.console import Console

from placer.fabric.state.damage import damage_notes
from placer.planning.results import Evaluation
from placer.report import fault_text as words
from placer.report.screens.terminal import plain, print_list, print_table


def print_trouble(console: Console, result: Evaluation) -> None:
    print_list(console, "Failures", damage_notes(result.placement.fabric))
    print_list(console, "Background", words.background(result))
    if result.worst_failures:
        _print_worst(console, result)


def _print_worst(console: Console, result: Evaluation) -> None:
    titles = ["worst single\nfailure", "--fail", "ranks\ncut off", "wire\ntime", "step\ntime"]
    rows = words.failure_rows(result)
    console.print()
    print_table(console, titles[: len(rows[0])], rows, words=(0, 1))
    for sentence in words.failure_remarks(result):
        console.print(plain(sentence))
