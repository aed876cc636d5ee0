"""Chooses which of each rank's totals make one training step."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from placer.errors import counted, some
from placer.tracing.inference.layout import TraceLayout
from placer.tracing.inference.members import UNKNOWN_MEMBERS
from placer.tracing.summary import REDUCTIONS, RankTotals, Summary, Total


class Step(NamedTuple):
    """One rank's step is these totals, divided by `steps`."""

    totals: tuple[Total, ...]
    steps: float
    compute_seconds: float | None
    wall_seconds: float | None


class Steps(NamedTuple):
    by_rank: dict[int, Step]
    notes: list[str]
    shortfall: str | None  # why this is no whole step; completes "The recording ..."


def one_step(summary: Summary, layout: TraceLayout, given: float | None) -> Steps:
    """Return each rank's step, leaving out a rank if another of its stage was recorded better."""
    degrees, active = layout.degrees, [each for each in summary.ranks if each.whole]
    has_replicas = bool(degrees and degrees.dp * degrees.cp > 1)
    lacks_gradients = has_replicas and bool(active) and not _has_gradients(summary, layout)
    is_short = lacks_gradients and UNKNOWN_MEMBERS not in summary.skipped
    source = summary.steps_from
    if given or (is_short and source == "repetition"):
        source = None
    is_cut = not summary.steps_from and _ends_inside_a_call(summary)
    kept = _best_of_each_stage(active, summary, layout, source is not None)
    found = {each.rank: _step(each, None if source and each.steps else given or 1) for each in kept}

    counts: list[float] = sorted({x.steps for x in kept if x.steps}) if source else []
    steps = _steps_in_words(counts or [given or 1])
    if given:
        notes = [f"The recording is taken as {steps}, by --steps."]
    elif source == "marks":
        notes = [f"The trace marks {steps}; bytes are per step."]
    elif source:
        notes = [f"The trace marks no steps, so bytes come from {steps} in which its calls repeat."]
    elif is_short or is_cut:
        notes = ["Warning: the recording covers less than a step, so bytes per step are too low."]
    else:
        notes = ["Warning: the trace shows no steps, so it is taken as one; --steps corrects that."]
    if lacks_gradients:
        notes.append(
            "Warning: it holds no gradient traffic, so the placement does not weigh DP; record "
            "whole steps, or plan from --model."
        )
    if source and (stepless := [str(each.rank) for each in kept if not each.steps]):
        notes.append(
            f"Warning: no whole step shows on rank {some(stepless)}, so all their calls are taken "
            "as one; record more calls."
        )
    if dropped := [str(each.rank) for each in active if each.rank not in found]:
        notes.append(
            f"Left out {counted(len(dropped), 'rank')} with no whole step, or with unnamed groups: "
            f"{some(dropped)}."
        )
    shortfall = None
    if lacks_gradients:
        shortfall = "holds no gradient traffic"
    elif is_cut:
        shortfall = "shows no whole step, and lacks calls on some ranks that their peers made"
    return Steps(found, notes, shortfall)


def _steps_in_words(counts: list[float]) -> str:
    fewest = f"{counts[0]:,.10g} to " if len(counts) > 1 else ""
    return f"{fewest}{counts[-1]:,.10g} {'step' if counts[-1] == 1 else 'steps'}"


def _ends_inside_a_call(summary: Summary) -> bool:
    """Return whether some ranks lack more of their groups' collective calls than were skipped."""
    recorded = {each.rank for each in summary.ranks}
    made: dict[tuple[int, str], list[int]] = defaultdict(list)
    for total in (total for each in summary.ranks for total in each.whole):
        if total.operation in REDUCTIONS and not summary.groups[total.group].is_assumed:
            made[total.group, total.operation].append(total.calls)
    missing = sum(
        max(calls) * len(recorded.intersection(summary.groups[group].ranks)) - sum(calls)
        for (group, _), calls in made.items()
    )
    return missing > sum(summary.skipped.values())


def _best_of_each_stage(
    ranks: list[RankTotals], summary: Summary, layout: TraceLayout, by_steps: bool
) -> list[RankTotals]:
    """Return the ranks that tie for best in their stage: named groups first, then whole steps."""

    def quality(each: RankTotals) -> tuple[bool, bool]:
        names_groups = not any(summary.groups[total.group].is_assumed for total in each.whole)
        return names_groups, by_steps and bool(each.steps)

    stages = layout.stages.of(np.array([each.rank for each in ranks], dtype=np.int64)).tolist()
    best = dict(sorted(zip(stages, map(quality, ranks), strict=True)))
    return [each for each, stage in zip(ranks, stages, strict=True) if quality(each) == best[stage]]


def _step(each: RankTotals, whole_as: float | None) -> Step:
    """Return a rank's step, from its own steps or else its whole recording as `whole_as` steps."""
    totals, steps = (each.whole, whole_as) if whole_as else (each.in_steps, each.steps or 1)
    # Times cover the rank's own steps, if it has any.
    timed = _calls(each.in_steps) or _calls(each.whole)
    share = _calls(totals) / timed / steps
    compute, wall = (x * share if x else None for x in (each.compute_seconds, each.wall_seconds))
    return Step(totals, steps, compute, wall)


def _calls(totals: tuple[Total, ...]) -> int:
    return sum(total.calls for total in totals)


def _has_gradients(summary: Summary, layout: TraceLayout) -> bool:
    return any(
        group.is_assumed or layout.kind_of(each.rank, total, group) == "dp"
        for each in summary.ranks
        for total in each.whole
        if total.is_large_reduction
        for group in [summary.groups[total.group]]
    )
