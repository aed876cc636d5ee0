"""Reads the axes of a job from its groups: by their descriptions, or by what they carry."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from placer.tracing.inference.boxes import Digit, digits_of, only_digit
from placer.tracing.overrides import AXES
from placer.tracing.summary import RankTotals, Summary, Total

_MOST_ACCUMULATED = 64


class Evidence(NamedTuple):
    axes: dict[str, Digit]
    is_described: bool
    inferred: tuple[str, ...]  # the axes that no description gives


def find_axes(summary: Summary) -> Evidence:
    described = _described_axes(summary)
    # A rank in the middle of a pipeline shows the most.
    richest = max(summary.ranks, key=lambda each: (len(each.whole), -each.rank))
    seen = _AxisFinder(summary, richest).axes()
    roles = {group.role for group in summary.groups} - {None}
    inferred = {axis: digit for axis, digit in seen.items() if axis not in roles}
    return Evidence(inferred | described, bool(roles), tuple(inferred))


def _described_axes(summary: Summary) -> dict[str, Digit]:
    axes: dict[str, Digit] = {}
    for group in summary.groups:
        if group.role in AXES and group.role not in axes:
            digit = only_digit(group.array, summary.world)
            if digit or len(group.ranks) == 1:
                axes[group.role] = digit or Digit(1, 1)
    return axes


@dataclass
class _GroupUse:
    """What one rank reduces and gathers on one set of ranks."""

    members: frozenset[int]
    digits: tuple[Digit, ...]
    has_role: bool = False
    calls: int = 0
    bytes: Counter[str] = field(default_factory=Counter)
    buffers: set[int] = field(default_factory=set)

    def is_embedding(self, stage_peers: list[int]) -> bool:
        return len(self.members) == 2 and not self.members.isdisjoint(stage_peers)


class _AxisFinder:
    def __init__(self, summary: Summary, totals: RankTotals) -> None:
        self.summary, self.rank = summary, totals.rank
        self.totals = [x for x in totals.whole if not summary.groups[x.group].is_assumed]
        self.pairs: dict[int, list[Total]] = defaultdict(list)
        uses: dict[frozenset[int], _GroupUse] = {}
        for total in self.totals:
            group = summary.groups[total.group]
            if total.peer is not None:
                self.pairs[total.peer].append(total)
            elif total.is_large_reduction:
                members, digits = frozenset(group.ranks), digits_of(group.array, summary.world)
                use = uses.setdefault(members, _GroupUse(members, digits or ()))
                use.has_role |= group.role is not None
                use.calls += total.calls
                use.bytes[total.operation] += total.bytes
                gathered = len(members) if total.operation == "all_gather" else 1
                use.buffers.add(total.usual_bytes * gathered)
        self.uses = list(uses.values())

    def axes(self) -> dict[str, Digit]:
        # The first and last stage reduce a tied embedding, but nothing else, as a pair.
        gradients = [x for x in self.uses if len(x.members) > 2 or len(x.bytes) > 1]
        context = [peer for peer in self.pairs if any(peer in x.members for x in gradients)]
        stages = [
            peer
            for peer, totals in self.pairs.items()
            if peer not in context and len({total.operation for total in totals}) == 2
        ]
        pp = self._pipeline(stages)
        found = {
            "pp": pp,
            "cp": self._axis_of_sends(context),
            "tp": self._tensor(pp, stages),
            "ep": self._experts(),
        }
        return {axis: digit for axis, digit in found.items() if digit}

    def _axis_of_sends(self, peers: list[int]) -> Digit | None:
        """Return the axis of sends to these peers, from their group or from how far they reach."""
        if not peers:
            return None
        distances = [abs(peer - self.rank) for peer in peers]
        stride, world = math.gcd(*distances), self.summary.world
        groups = [self.summary.groups[x.group].array for peer in peers for x in self.pairs[peer]]
        digits = [only_digit(group, world) for group in groups if len(group) < world]
        sizes = [digit.size for digit in digits if digit and digit.stride == stride]
        size = max([*sizes, max(distances) // stride + 1, len(peers) + 1])
        return Digit(stride, size) if world % (stride * size) == 0 else None

    def _pipeline(self, peers: list[int]) -> Digit | None:
        """Return the pipeline axis, which runs from the peers' stride up to the next axis."""
        if not peers:
            return None
        stride = math.gcd(*(abs(peer - self.rank) for peer in peers))
        ends = [
            digit.stride
            for use in self.uses
            for digit in use.digits
            if digit.stride > stride and not use.is_embedding(peers)
        ]
        end = min([*ends, self.summary.world])
        return Digit(stride, end // stride) if end % stride == 0 and end > stride else None

    def _tensor(self, pp: Digit | None, stages: list[int]) -> Digit | None:
        """Return the busiest group's axis, if it carries activations or another has gradients."""
        here = np.array(self.rank)
        uses = [
            use
            for use in self.uses
            if not pp or (pp.of(np.array(list(use.members))) == pp.of(here)).all()
        ]
        busiest = max((x for x in uses if not x.has_role), key=lambda x: x.calls, default=None)
        if not busiest or len(busiest.digits) != 1:
            return None
        across = [use for use in uses if len(use.members & busiest.members) == 1]
        sent = {total.usual_bytes for peer in stages for total in self.pairs[peer]}
        carries_activations = busiest.buffers & {*sent, *(x * len(busiest.members) for x in sent)}
        if carries_activations or (across and not any(_replicates(x, busiest) for x in across)):
            return busiest.digits[0]
        return None

    def _experts(self) -> Digit | None:
        exchanges = [total for total in self.totals if total.operation == "all_to_all"]
        if not exchanges:
            return None
        largest = max(exchanges, key=lambda total: total.bytes)
        return only_digit(self.summary.groups[largest.group].array, self.summary.world)


def _replicates(outer: _GroupUse, inner: _GroupUse) -> bool:
    """Return whether `outer` all-reduces what `inner` reduce-scattered, as in hybrid sharding."""
    if set(outer.bytes) != {"all_reduce"} or not inner.bytes["reduce_scatter"]:
        return False
    times = inner.bytes["reduce_scatter"] / len(inner.members) / outer.bytes["all_reduce"]
    return round(times) <= _MOST_ACCUMULATED and math.isclose(times, round(times), rel_tol=1e-4)
