"""Finds the training steps in a trace that does not mark them, from how its calls repeat."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from placer.tracing.records import RecordedCall
from placer.tracing.summary import PAYLOAD_BYTES, REDUCTIONS

_NEGLIGIBLE_BYTES = 0.002
_START_UP = 0.1
_FIRST_STEP = 1.5  # periods; DDP, for one, forms its buckets only after it
_GATHERS_PER_SCATTER = 1.8  # FSDP gathers for both passes; sequence parallelism stays below
_SCALAR = RecordedCall("all_reduce", 0)


class Repeat(NamedTuple):
    times: int
    calls: range
    may_be_micro_batches: bool = False


def repeating_part(calls: Sequence[RecordedCall]) -> Repeat | None:
    """Find the shortest run of calls that repeats to the end, with every sort of large reduction.

    Layers and micro batches repeat too, but they lack the gradients, or leave much unexplained.
    """
    found = _repeat(calls, with_scalars=False)
    if not found:
        return None
    step = Counter(filter(_is_payload, calls[found.calls.start : found.calls.stop]))
    is_fsdp = _gathers_weights(step)
    if len(step) > 1 and not is_fsdp:
        return found
    # FSDP's micro batches, and equal buckets, look like steps. Only a step reduces its loss.
    if any(map(_is_scalar, calls[int(_START_UP * len(calls)) :])):
        return _repeat(calls, with_scalars=True)
    if is_fsdp:
        return found._replace(may_be_micro_batches=True)
    has_sends = any(call.operation == "send" for call in calls)
    return found if has_sends else None


def _is_payload(call: RecordedCall) -> bool:
    return call.operation in REDUCTIONS and call.bytes >= PAYLOAD_BYTES


def _is_scalar(call: RecordedCall) -> bool:
    return call.operation == "all_reduce" and call.bytes < PAYLOAD_BYTES


def _gathers_weights(step: Counter[RecordedCall]) -> bool:
    counts: Counter[tuple[str, str | None]] = Counter()
    for call, times in step.items():
        counts[call.operation, call.group] += times
    return any(
        counts["all_gather", group] >= _GATHERS_PER_SCATTER * times
        for (operation, group), times in counts.items()
        if operation == "reduce_scatter"
    )


def _repeat(calls: Sequence[RecordedCall], with_scalars: bool) -> Repeat | None:
    """Find the repeats among reductions only, since expert routing varies the other calls."""
    places: list[int] = []
    for at, call in enumerate(calls):
        # Scalars in a row count as one, since some steps log more of them.
        is_first_scalar = with_scalars and _is_scalar(call) and places
        if _is_payload(call) or (is_first_scalar and not _is_scalar(calls[places[-1]])):
            places.append(at)
    backwards = [_SCALAR if _is_scalar(calls[at]) else calls[at] for at in reversed(places)]
    codes: dict[RecordedCall, int] = {}
    sequence = tuple(codes.setdefault(call, len(codes)) for call in backwards)
    if not (found := _period(sequence, _shortest_step(backwards))):
        return None
    period, length = found
    times = (length - 1) // period
    where = range(places[-1 - times * period] + 1, places[-1] + 1)
    inside = Counter(call.operation for call in calls[where.start : where.stop])
    whole = Counter(call.operation for call in calls)
    if all(count * times == inside[name] * (times + 1) for name, count in whole.items()):
        return Repeat(times + 1, range(len(calls)))
    return Repeat(times, where)


def _shortest_step(backwards: list[RecordedCall]) -> int:
    """Count how many of the last calls it takes to include every sort of call that matters."""
    first: dict[tuple[object, ...], int] = {}
    sizes: Counter[tuple[object, ...]] = Counter()
    for at, call in enumerate(backwards):
        sort = call.operation, call.group, _is_scalar(call)
        first.setdefault(sort, at)
        sizes[sort] += call.bytes
    least, latest = _NEGLIGIBLE_BYTES * sizes.total(), (1 - _START_UP) * len(backwards)
    needed = (at for sort, at in first.items() if (at < latest if sort[2] else sizes[sort] > least))
    return 1 + max(needed, default=0)


@functools.lru_cache(maxsize=4)
def _period(sequence: tuple[int, ...], shortest: int) -> tuple[int, int] | None:
    """Return a period of the sequence's start that repeats `shortest` calls, and its extent."""
    size, matches = len(sequence), _matches(sequence)
    repeats: list[int] = []
    for period in range(1, size):
        matched = matches[period]
        # Several layers in a row are no step either.
        if not matched or any(period % x == 0 and matches[x] + x >= period for x in repeats):
            continue
        rest = size - period - matched
        is_most = rest <= _START_UP * size or (matched >= period and rest <= _FIRST_STEP * period)
        if min(period, matched) >= shortest and is_most:
            return period, period + matched
        if matched >= period:
            repeats.append(period)
    return None


def _matches(sequence: tuple[int, ...]) -> list[int]:
    """Return, for each shift, how long the sequence agrees with itself (the Z algorithm)."""
    size = len(sequence)
    found, left, right = [0] * size, 0, 0
    for at in range(1, size):
        length = min(right - at, found[at - left]) if at < right else 0
        while at + length < size and sequence[length] == sequence[at + length]:
            length += 1
        found[at] = length
        if at + length > right:
            left, right = at, at + length
    return found
