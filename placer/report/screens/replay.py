"""The screen that `replay` prints."""

from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console

from placer.errors import counted, some
from placer.planning.joint import step_change
from placer.replay.as_run import AsRun
from placer.replay.metrics import Metrics
from placer.replay.results import Replay
from placer.report import replay_words as words
from placer.report.figures import UNSEEN, duration, gigabytes, shortened
from placer.report.screens.terminal import plain, print_list, print_table

_MOST_JOBS = 10


def print_replay(console: Console, replay: Replay, paths: Sequence[Path]) -> None:
    jobs, cluster = words.headings(replay)
    console.print(plain(jobs, "bold"))
    console.print(plain(cluster))
    _print_policies(console, replay.policies)
    if replay.as_run:
        _print_as_run(console, replay.as_run)
    for title, items in words.remarks(replay).items():
        print_list(console, title, items)
    if paths:
        names = ", ".join(path.name for path in paths)
        console.print(plain(f"\nWrote {names} to {paths[0].parent}/"), soft_wrap=True)
    if replay.unfinished:
        console.print(plain(f"\nInterrupted before {some(replay.unfinished, 12)} finished."))
    console.print(plain(f"\n{replay.verdict}", "bold"))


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
    jobs = as_run.jobs
    if jobs:
        console.print(plain("\nAs they ran, and in placer's order on the same hosts", "bold"))
        shown = sorted(jobs, key=lambda job: -job.gpus)[:_MOST_JOBS]
        rows = [
            [
                shortened(job.job_id, 18),
                f"{job.gpus:,}",
                f"{job.leaf_groups:,}",
                *(gigabytes(score.cross_spine_bytes) for score in (job.as_run, job.placer)),
                *(duration(score.seconds) for score in (job.as_run, job.placer)),
            ]
            for job in shown
        ]
        pairs = ["spine GB\nas run", "\nplacer", "step time\nas run", "\nplacer"]
        print_table(console, ["job", "GPUs", "leaf\ngroups", *pairs], rows)
        change = step_change([(job.gpus, job.as_run.seconds, job.placer.seconds) for job in jobs])
        largest = f" (the {_MOST_JOBS} largest are shown)" * (len(jobs) > _MOST_JOBS)
        effect = f"changes step time by {change:+.2%}" if abs(change) >= UNSEEN else "saves no time"
        console.print(plain(f"Over {counted(len(jobs), 'job')}{largest}, placer's order {effect}."))
    reasons = [f"{count:,} {reason}" for reason, count in as_run.unscored.items()]
    print_list(console, "Not scored as they ran", reasons)
