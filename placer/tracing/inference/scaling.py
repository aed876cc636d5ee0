"""Changes the data-parallel size of a recorded job. Each GPU keeps its share of the batch."""

from dataclasses import replace

import numpy as np

from placer.arrays import Ints
from placer.errors import InputError
from placer.tracing.inference.boxes import Digit
from placer.workload.parallelism import Parallelism
from placer.workload.traffic.collectives import RING_OPERATIONS, Collective
from placer.workload.traffic.lowering import check_entries


def scale(
    calls: list[Collective], degrees: Parallelism, gpus: int
) -> tuple[list[Collective], Parallelism]:
    """Resize the job to `gpus`, in blocks of replicas that split no TP, EP, PP or shard group."""
    axis = Digit(degrees.stride("dp"), degrees.dp)
    steps = [_growing_step(call, axis, degrees.world) for call in calls]
    kept = [call.members for call, step in zip(calls, steps, strict=True) if not step]
    kept.append(degrees.groups("expert-tp-ep"))
    block = next(
        size
        for size in range(1, degrees.dp + 1)
        if degrees.dp % size == 0
        and all(size % step == 0 for step in steps if step)
        and not any(np.ptp(axis.of(members) // size, axis=1).any() for members in kept)
    )
    per_block = degrees.world // degrees.dp * block
    if gpus % per_block:
        raise InputError(
            f"--gpus is {gpus:,}, but the recorded job grows by whole replicas of {per_block:,} "
            f"GPUs; give a multiple of {per_block:,}."
        )
    blocks = _Blocks(axis.stride * block, degrees.dp // block, gpus // per_block)
    check_entries(sum(call.members.size for call in calls) * gpus // degrees.world // 4)
    scaled = [
        blocks.grown(call) if step else blocks.repeated(call)
        for call, step in zip(calls, steps, strict=True)
    ]
    larger = replace(degrees, dp=blocks.after * block)
    return [call for call in scaled if call.members.size], larger


def _growing_step(call: Collective, axis: Digit, world: int) -> int:
    """Return how many replicas apart a ring's members are if it spans all replicas, or else 0."""
    if call.operation not in RING_OPERATIONS or call.kind not in ("dp", "other"):
        return 0
    if axis.size == 1:
        return 1 if call.kind == "dp" or call.members.shape[1] == world else 0
    places = [np.unique(row) for row in axis.of(call.members)]
    step = axis.size // len(places[0])
    spans = all(np.array_equal(x - x[0], np.arange(0, axis.size, step)) for x in places)
    return step if spans and len(places[0]) > 1 else 0


class _Blocks:
    """Renumbers ranks, read as (high, block, low), when the number of blocks changes."""

    def __init__(self, stride: int, before: int, after: int) -> None:
        self.digit, self.after = Digit(stride, before), after

    def _in_block(self, ranks: Ints, block: Ints) -> Ints:
        stride, before = self.digit
        return (ranks // (stride * before) * self.after + block) * stride + ranks % stride

    def repeated(self, call: Collective) -> Collective:
        """Copy a call into every block. New blocks copy the recorded ones in turn."""
        turns = -(-self.after // self.digit.size)
        block = self.digit.of(call.members[:, 0]) + self.digit.size * np.arange(turns)[:, None]
        rows = self._in_block(call.members, block[..., None])
        return replace(call, members=rows[block < self.after])

    def grown(self, call: Collective) -> Collective:
        """Extend a call's rings over every block."""
        first = call.members[self.digit.of(call.members) == 0].reshape(len(call.members), -1)
        rows = self._in_block(first[:, None], np.arange(self.after)[:, None])
        return replace(call, members=np.sort(rows.reshape(len(first), -1)), rings=None)
