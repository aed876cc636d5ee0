"""The screen that `replay` prints."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from placer.errors import counted, some
from placer.planning.joint import step_change
from placer.replay.as_run import AsRun
from placer.replay.metrics import Metrics, Times
from placer.replay.results import Replay
from placer.report.terminal import duration, gigabytes, plain, print_list, print_table, shortened

_MOST_JOBS = 10
_MOST_REASONS = 5
_UNITS = (("d", 86400, 2), ("h", 3600, 2), ("min", 60, 2))  # name, seconds, fewest to use it
_BYTE_UNITS = (("EB", 1e18), ("PB", 1e15), ("TB", 1e12), ("GB", 1e9))


def print_replay(console: Console, replay: Replay, paths: Sequence[Path]) -> None:
    history, policies = replay.history, replay.policies
    load = "" if replay.offered_load is None else f", offered load {_share(replay.offered_load)}"
    console.print(plain(f"{history.name}: {counted(len(history.jobs), 'job')}", "bold"))
    console.print(
        plain(f"{replay.fabric.name}: {counted(int(replay.fabric.free.sum()), 'GPU')}{load}")
    )
    _print_policies(console, policies)
    if replay.as_run:
        _print_as_run(console, replay.as_run)
    skipped = [f"{count:,} {reason}" for reason, count in history.skipped.items()]
    print_list(console, f"Skipped, of {counted(history.rows, 'row')}", skipped)
    print_list(console, "Rejected", _rejections(policies))
    print_list(console, "Assumed", replay.assumptions)
    if paths:
        names = ", ".join(path.name for path in paths)
        console.print(plain(f"\nWrote {names} to {paths[0].parent}/"), soft_wrap=True)
    if replay.unfinished:
        console.print(plain(f"\nInterrupted before {some(replay.unfinished, 12)} finished."))
    console.print(plain(f"\n{replay.verdict}", "bold"))


def _print_policies(console: Console, policies: dict[str, Metrics]) -> None:
    def table(titles: list[str], rows: list[list[str]]) -> None:
        console.print()
        print_table(console, titles, [[k, *row] for k, row in zip(policies, rows, strict=True)])

    figures = list(policies.values())
    times = ["completion\nmean", "\np95", "queue\nmean", "\np95"]
    table(
        ["\npredicted", "jobs\ndone", *times, "useful\nGPU-h"],
        [
            [
                f"{x.completed:,}",
                *_times(x.completion_seconds),
                *_times(x.queue_seconds),
                f"{x.useful_gpu_hours:,.0f}"
                if x.useful_gpu_hours >= 10
                else f"{x.useful_gpu_hours:.2f}",
            ]
            for x in figures
        ],
    )
    slowdowns = ["slowed by\nplacement", "slowed by\ncontention"]
    table(
        ["", "utili-\nsation", "fragmented\nhosts", "\ngroups", "cross-\nspine", *slowdowns],
        [
            [
                *map(_share, (x.utilisation, x.fragmentation, x.group_fragmentation)),
                _size(x.cross_spine_bytes),
                *(_share(part, 2) for part in (x.placement_slowdown, x.contention_slowdown)),
            ]
            for x in figures
        ],
    )
    events = (
        x.preemptions or x.migrations or x.repairs or x.checkpoint_gpu_hours or x.redone_gpu_hours
        for x in figures
    )
    if any(events) or any(x.fairness is not None for x in figures):
        table(
            [
                "",
                "quota\nfairness",
                "preemptions",
                "migrations",
                "repairs",
                "GPU-h lost,\nfailures too",
            ],
            [
                [
                    "-" if x.fairness is None else f"{x.fairness:.3f}",
                    *(f"{count:,}" for count in (x.preemptions, x.migrations, x.repairs)),
                    f"{x.checkpoint_gpu_hours + x.redone_gpu_hours:,.1f}",
                ]
                for x in figures
            ],
        )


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
        effect = f"changes step time by {change:+.2%}" if abs(change) >= 5e-5 else "saves no time"
        console.print(plain(f"Over {counted(len(jobs), 'job')}{largest}, placer's order {effect}."))
    reasons = [f"{count:,} {reason}" for reason, count in as_run.unscored.items()]
    print_list(console, "Not scored as they ran", reasons)


def _rejections(policies: dict[str, Metrics]) -> list[str]:
    """Policies that rejected the same jobs share a line."""
    under: dict[tuple[str, int], list[str]] = {}
    for name, figures in policies.items():
        for entry in figures.rejected_by_reason.items():
            under.setdefault(entry, []).append(name)
    lines = [
        f"{counted(count, 'job')}{f' under {some(names)}' * (len(names) < len(policies))}: {reason}"
        for (reason, count), names in under.items()
    ]
    more = [f"and {len(lines) - _MOST_REASONS:,} more reasons, in --json"]
    return lines[:_MOST_REASONS] + more * (len(lines) > _MOST_REASONS)


def _times(times: Times | None) -> list[str]:
    return [time_span(times.mean), time_span(times.p95)] if times else ["-", "-"]


def time_span(seconds: float) -> str:
    for name, size, fewest in _UNITS:
        if seconds >= size * fewest:
            return f"{seconds / size:,.{2 if seconds < 10 * size else 1}f} {name}"
    return f"{seconds:.0f} s"


def _size(size: float) -> str:
    name, unit = next((each for each in _BYTE_UNITS if size >= each[1]), _BYTE_UNITS[-1])
    return f"{gigabytes(size / unit * 1e9)} {name}" if size else "0"


def _share(share: float | None, digits: int = 1) -> str:
    # Adding zero keeps a rounding error from printing as -0.00%.
    return "-" if share is None else f"{round(share, digits + 2) + 0.0:,.{digits}%}"
