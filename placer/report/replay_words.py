"""The sentences and cells that the screen and the page of a replay share."""

from collections.abc import Sequence

from placer.errors import counted, some
from placer.replay.as_run import AsRun
from placer.replay.metrics import Metrics, TimeSummary
from placer.replay.results import Replay
from placer.report.figures import byte_size, gigabytes, percent, shortened, time_span
from placer.solve import MODEL_ERROR, step_change
from placer.units import duration

AS_RUN_TITLE = "As they ran, and in placer's order on the same hosts"
_MOST_REASONS = 5
_MOST_JOBS = 10
_LEAST_CHANGE = 5e-4  # less would print as 0.0%


def headings(replay: Replay) -> tuple[str, str]:
    load = "" if replay.offered_load is None else f", offered load {percent(replay.offered_load)}"
    return (
        f"{replay.history.name}: {counted(len(replay.history.jobs), 'job')}",
        f"{replay.fabric.name}: {counted(int(replay.fabric.free.sum()), 'GPU')}{load}",
    )


def reasons(replay: Replay) -> str:
    """What follows the decision."""
    cut_off = f"Interrupted before {some(replay.unfinished, 12)} finished."
    return " ".join([cut_off] * bool(replay.unfinished) + list(replay.judgement.reasons))


def ranking_rows(replay: Replay) -> list[list[str]]:
    """Policy, mean completion and its excess, the waits by job and by GPU, and excess GPU-hours."""
    ranking = replay.judgement.ranking
    return [
        [
            f"{each.place}. {each.policy}",
            time_span(each.completion_seconds),
            _change(each.completion_seconds, ranking[0].completion_seconds) if at else "",
            *map(time_span, (each.queue_seconds, each.gpu_queue_seconds)),
            _change(each.running_gpu_hours, ranking[0].running_gpu_hours) if at else "",
        ]
        for at, each in enumerate(ranking)
    ]


def as_run_rows(as_run: AsRun) -> list[list[str]]:
    """The largest jobs: id, GPUs, leaf groups, then spine GB and step time, as run and ours."""
    return [
        [
            shortened(job.job_id, 18),
            f"{job.gpus:,}",
            f"{job.leaf_groups:,}",
            *(gigabytes(score.cross_spine_bytes) for score in (job.as_run, job.placer)),
            *(duration(score.seconds) for score in (job.as_run, job.placer)),
        ]
        for job in sorted(as_run.jobs, key=lambda job: -job.gpus)[:_MOST_JOBS]
    ]


def as_run_effect(as_run: AsRun) -> str:
    jobs = as_run.jobs
    change = step_change([(job.gpus, job.as_run.seconds, job.placer.seconds) for job in jobs])
    largest = f" (the {_MOST_JOBS} largest are shown)" * (len(jobs) > _MOST_JOBS)
    shown = _change(1 + change, 1)
    effect = "saves no time" if shown == "equal" else f"changes step time by {shown}"
    doubt = ", which is inside the model's error" * (
        shown != "equal" and abs(change) <= MODEL_ERROR
    )
    return f"Over {counted(len(jobs), 'job')}{largest}, placer's order {effect}{doubt}."


def time_cells(figures: Metrics) -> list[str]:
    """Jobs done, the mean and p95 of completion and of queueing, and useful GPU-hours."""
    hours = figures.useful_gpu_hours
    return [
        f"{figures.completed:,}",
        *_times(figures.completion_seconds),
        *_times(figures.queue_seconds),
        f"{hours:,.0f}" if hours >= 10 else f"{hours:.2f}",
    ]


def use_cells(figures: Metrics) -> list[str]:
    """Utilisation, both fragmentations, cross-spine bytes, and both slowdowns."""
    return [
        *map(percent, (figures.utilisation, figures.fragmentation, figures.group_fragmentation)),
        byte_size(figures.cross_spine_bytes),
        *(percent(part, 2) for part in (figures.placement_slowdown, figures.contention_slowdown)),
    ]


def event_cells(figures: Metrics) -> list[str]:
    """Fairness, preemptions, migrations, repairs, and the GPU-hours that they cost."""
    return [
        "-" if figures.fairness is None else f"{figures.fairness:.3f}",
        *(f"{count:,}" for count in (figures.preemptions, figures.migrations, figures.repairs)),
        f"{figures.checkpoint_gpu_hours + figures.redone_gpu_hours:,.1f}",
    ]


def has_events(policies: dict[str, Metrics]) -> bool:
    return any(
        x.fairness is not None
        or any((x.preemptions, x.migrations, x.repairs, x.checkpoint_gpu_hours, x.redone_gpu_hours))
        for x in policies.values()
    )


def remarks(replay: Replay) -> dict[str, Sequence[str]]:
    """Lists by title."""
    history = replay.history
    skipped = [f"{count:,} {reason}" for reason, count in history.skipped.items()]
    unscored = replay.as_run.unscored if replay.as_run else {}
    return {
        "Not scored as they ran": [f"{count:,} {reason}" for reason, count in unscored.items()],
        f"Skipped, of {counted(history.rows, 'row')}": skipped,
        "Rejected": _rejections(replay.policies),
        "Assumed": replay.assumptions,
    }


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


def _times(times: TimeSummary | None) -> list[str]:
    return [time_span(times.mean), time_span(times.p95)] if times else ["-", "-"]


def _change(value: float, other: float) -> str:
    change = value / other - 1 if other else 0
    return "equal" if abs(change) < _LEAST_CHANGE else f"{change:+,.1%}"
