"""The screen that `replay` prints."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console

from placer.replay.as_run import AsRun
from placer.replay.metrics import Metrics
from placer.replay.results import Replay
from placer.report import replay_words as words
from placer.report.screens.terminal import plain, print_list, print_table


def print_replay(console: Console, replay: Replay, paths: Sequence[Path]) -> None:
    _print_verdict(console, replay)
    jobs, cluster = words.headings(replay)
    console.print(plain(f"\n{jobs}", "bold"))
    console.print(plain(cluster))
    _print_policies(console, replay.policies)
    if replay.as_run and replay.as_run.jobs:
        _print_as_run(console, replay.as_run)
    for title, items in words.remarks(replay).items():
        print_list(console, title, items)
    if paths:
        names = ", ".join(path.name for path in paths)
        console.print(plain(f"\nWrote {names} to {paths[0].parent}/"), soft_wrap=True)


def _print_verdict(console: Console, replay: Replay) -> None:
    console.print(plain(replay.judgement.decision, "bold"))
    if reasons := words.reasons(replay):
        console.print(plain(reasons))
    if rows := words.ranking_rows(replay):
        console.print()
        times = ["completion\nmean", "against\nfirst", "mean wait\nby job", "\nby GPU"]
        print_table(console, ["\nranked", *times, "GPU-h against\nfirst"], rows)


def _print_policies(console: Console, policies: dict[str, Metrics]) -> None:
    def table(cells: Callable[[Metrics], list[str]], *titles: str) -> None:
        console.print()
        print_table(console, titles, [[name, *cells(each)] for name, each in policies.items()])

    times = ["completion\nmean", "\np95", "queue\nmean", "\np95"]
    table(words.time_cells, "\npredicted", "jobs\ndone", *times, "useful\nGPU-h")
    use = ["utili-\nsation", "fragmented\nhosts", "\ngroups", "cross-\nspine"]
    table(words.use_cells, "", *use, "slowed by\nplacement", "slowed by\ncontention")
    if words.has_events(policies):
        counts = ["preemptions", "migrations", "repairs"]
        table(words.event_cells, "", "quota\nfairness", *counts, "GPU-h lost,\nfailures too")


def _print_as_run(console: Console, as_run: AsRun) -> None:
    console.print(plain(f"\n{words.AS_RUN_TITLE}", "bold"))
    pairs = ["spine GB\nas run", "\nplacer", "step time\nas run", "\nplacer"]
    print_table(console, ["job", "GPUs", "leaf\ngroups", *pairs], words.as_run_rows(as_run))
    console.print(plain(words.as_run_effect(as_run)))
