"""Splits a graph among groups of given capacities, by recursive bisection with METIS."""

import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from placer.arrays import Bools, Floats, Ints, ranges
from placer.solve.control import SearchControl
from placer.solve.problem.partition import arcs_of

# METIS may add weights in 32 bits.
_TOTAL_WEIGHT = 2**29
# One call cannot be interrupted, so large graphs get fewer tries.
_MOST_ARCS_AT_ONCE = 2_000_000
# METIS draws from the C library's one generator, which it seeds at each call.
_METIS = threading.Lock()


class Arcs(NamedTuple):
    """A graph as METIS takes it: each edge from both ends, sorted by tail, with whole weights."""

    first: Ints  # each vertex's first arc, and then the number of arcs
    tail: Ints
    head: Ints
    weight: Ints

    @classmethod
    def of(cls, size: int, a: Ints, b: Ints, weight: Floats) -> "Arcs":
        a, b, weight = a[weight > 0], b[weight > 0], weight[weight > 0]
        whole = np.ceil(weight / weight.sum() * _TOTAL_WEIGHT).astype(np.int64)
        first, tail, head, edge = arcs_of(size, a, b)
        return cls(first, tail, head, whole[edge])

    @property
    def size(self) -> int:
        return len(self.first) - 1

    def out_of(self, is_chosen: Bools) -> Ints:
        """Return the arcs whose tails are chosen."""
        vertices = is_chosen.nonzero()[0]
        return ranges(self.first[vertices], self.first[vertices + 1] - self.first[vertices])

    def among(self, is_kept: Bools) -> "Arcs":
        """Return the graph of some vertices, which keep their order."""
        number, arcs = is_kept.cumsum() - 1, self.out_of(is_kept)
        arcs = arcs[is_kept[self.head[arcs]]]
        tail = number[self.tail[arcs]]
        first = tail.searchsorted(np.arange(number[-1] + 2))
        return Arcs(first, tail, number[self.head[arcs]], self.weight[arcs])

    def cut(self, label: Ints) -> int:
        return int(self.weight @ (label[self.tail] != label[self.head]))


@dataclass(frozen=True, eq=False)
class Splitter:
    tries: int  # of each bisection
    regroupings: float  # for each group
    random: np.random.Generator
    control: SearchControl

    def split(self, graph: Arcs, capacity: Ints) -> Ints:
        """Label each vertex with a group that has room for it, cutting little weight."""
        label = self._bisected(graph, capacity, self.random.permutation(len(capacity)), self.tries)
        return self.regrouped(graph, capacity, label) if len(capacity) > 2 else label

    def regrouped(self, graph: Arcs, capacity: Ints, label: Ints) -> Ints:
        """Improve a split, a few groups at a time."""
        label = label.copy()
        for _ in range(int(self.regroupings * (len(np.unique(label)) - 1))):
            self._regroup(graph, capacity, label)
        return label

    def _bisected(self, graph: Arcs, capacity: Ints, groups: Ints, tries: int) -> Ints:
        room = capacity[groups]
        if room.max() >= graph.size:
            return np.full(graph.size, groups[room.argmax()])
        half = len(groups) // 2
        side = self._sides(graph, int(room[:half].sum()), int(room[half:].sum()), tries)
        label = np.empty(graph.size, dtype=np.int64)
        for chosen, some in (~side, groups[:half]), (side, groups[half:]):
            if len(some) == 1:
                label[chosen] = some[0]
            else:
                label[chosen] = self._bisected(graph.among(chosen), capacity, some, tries)
        return label

    def _sides(self, graph: Arcs, left: int, right: int, tries: int) -> Bools:
        """Say which vertices go right, so that neither side holds more than its room."""
        import pymetis

        self.control.check()
        if max(left, right) >= graph.size:
            return np.full(graph.size, right > left)
        # Spare places are vertices with no edges, so METIS chooses the side that they are on.
        first = np.concatenate([graph.first, np.full(left + right - graph.size, graph.first[-1])])
        tries = min(tries, _MOST_ARCS_AT_ONCE // (len(graph.head) + len(first)) + 1)
        options = pymetis.Options(seed=int(self.random.integers(2**31)), ncuts=tries)
        with _METIS:
            _, sides = pymetis.part_graph(
                2,
                pymetis.CSRAdjacency(first, graph.head),
                eweights=graph.weight,
                tpwgts=[left / (left + right), right / (left + right)],
                options=options,
            )
        side: Bools = np.asarray(sides)[: graph.size] == 1
        _shed(graph, side, True, int(side.sum()) - right)
        _shed(graph, side, False, int((~side).sum()) - left)
        return side

    def _regroup(self, graph: Arcs, capacity: Ints, label: Ints) -> None:
        """Split two to four neighbouring groups afresh, and keep the result if it is no worse."""
        is_chosen = np.zeros(len(capacity), dtype=np.bool_)
        is_chosen[label[self.random.integers(graph.size)]] = True
        for draw in self.random.random(self.random.integers(1, 4)):
            arcs = graph.out_of(is_chosen[label])
            arcs = arcs[~is_chosen[label[graph.head[arcs]]]]
            if len(arcs):
                weight = graph.weight[arcs].cumsum()
                is_chosen[label[graph.head[arcs[weight.searchsorted(draw * weight[-1])]]]] = True
        groups, inside = self.random.permutation(is_chosen.nonzero()[0]), is_chosen[label]
        part = graph.among(inside)
        fresh = self._bisected(part, capacity, groups, 1)
        if part.cut(fresh) <= part.cut(label[inside]):
            label[inside] = fresh


def _shed(graph: Arcs, side: Bools, full: bool, excess: int) -> None:
    """Move `excess` vertices off the full side, each time the one that costs least."""
    if excess <= 0:
        return
    pull = np.where(side[graph.head] == full, -graph.weight, graph.weight)
    gain = np.where(side == full, np.bincount(graph.tail, pull, graph.size), -np.inf)
    for _ in range(excess):
        vertex = gain.argmax()
        arcs = slice(graph.first[vertex], graph.first[vertex + 1])
        side[vertex], gain[vertex] = not full, -np.inf
        gain[graph.head[arcs]] += 2 * graph.weight[arcs]
