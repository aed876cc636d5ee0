"""The least weight that parts k vertices from the rest, from a graph's unweighted layers.

A weighted graph is a sum of layers, such as rings and all-to-all groups, and a cut pays for each.
Results are arrays over k = 0..size.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from placer.arrays import Bools, Floats, Ints, components, relabel

_MOST_LAYERS = 6
_MOST_DEGREES = 3
_MOST_CROSSING_WORK = 30_000_000

# Edge weights, and whether they are rings that NCCL may reorder, which are sure only to enter and
# leave a set that they partly lie in.
Part = tuple[Floats, bool]


def least_cuts(size: int, a: Ints, b: Ints, parts: Sequence[Part]) -> Floats:
    """Bound the cut of each size, by the better of two ways to slice the parts into layers."""
    best = np.zeros(size + 1)
    for slices in (_stacked, _side_by_side):
        layers = [
            _Layer(size, a[edges], b[edges], thickness, reroutes)
            for weight, reroutes in parts
            for edges, thickness in slices(weight)
        ]
        apart = sum((layer.alone for layer in layers), np.zeros(size + 1))
        best = np.maximum(best, apart)
        for blocks, across in itertools.permutations([x for x in layers if x.block_size], 2):
            if blocks.crosses(across):
                best = np.maximum(
                    best, apart - blocks.alone - across.alone + blocks.against(across)
                )
    return best


def _stacked(weight: Floats) -> Iterator[tuple[Bools, float]]:
    """Yield layers that lie on top of each other: each has the edges that reach its height."""
    steps = np.unique(weight[weight > 0])
    if len(steps) > _MOST_LAYERS:
        shares = np.arange(_MOST_LAYERS) / _MOST_LAYERS
        steps = np.unique(np.quantile(weight[weight > 0], shares, method="lower"))
    for step, thickness in zip(steps, np.diff(steps, prepend=0), strict=True):
        yield weight >= step, float(thickness)


def _side_by_side(weight: Floats) -> Iterator[tuple[Bools, float]]:
    """Yield a layer for each of the commonest weights that several edges have."""
    rounded = weight.astype(np.float32)
    values, counts = np.unique(rounded[weight > 0], return_counts=True)
    for at in np.argsort(-counts * values, kind="stable")[:_MOST_LAYERS]:
        if counts[at] > 1:
            yield rounded == values[at], float(weight[rounded == values[at]].min())


@dataclass(frozen=True, eq=False)
class _Layer:
    size: int
    a: Ints
    b: Ints
    thickness: float
    reroutes: bool

    @functools.cached_property
    def label(self) -> Ints:
        return relabel(components(self.size, self.a, self.b))

    @functools.cached_property
    def degree(self) -> Ints:
        return np.bincount(np.concatenate([self.a, self.b]), minlength=self.size)

    @functools.cached_property
    def block_size(self) -> int:
        """Return the size of the components if there are several and all are equal; else 0."""
        sizes = np.bincount(self.label)
        return int(sizes[0]) if len(sizes) > 1 and (sizes == sizes[0]).all() else 0

    @functools.cached_property
    def in_component(self) -> Floats:
        """Return the least cut of taking 0, 1, 2... from a largest component. It is concave."""
        largest = int(np.bincount(self.label).max())
        taken = np.arange(largest + 1, dtype=np.float64)
        if self.degree.min() == largest - 1 and not self.reroutes:
            return self.thickness * taken * (largest - taken)
        return np.where(taken % largest, self.thickness * (1 if self._may_have_bridge() else 2), 0)

    def _may_have_bridge(self) -> bool:
        # With even degrees every cut has an even number of edges.
        if not (self.degree % 2).any():
            return False
        # The search for one is slow, and tells little about an irregular layer.
        if (self.degree == 1).any() or len(np.unique(self.degree)) > _MOST_DEGREES:
            return True
        import networkx as nx  # slow to import

        edges = zip(self.a.tolist(), self.b.tolist(), strict=True)
        return nx.has_bridges(nx.Graph(edges))

    @functools.cached_property
    def alone(self) -> Floats:
        sizes, taken = np.bincount(self.label), np.arange(self.size + 1)
        if self.block_size:
            # By concavity it is cheapest to take whole components and part of one more.
            return self.in_component[taken % self.block_size]
        least = np.where(_subset_sums(sizes), 0, self.in_component[1])
        if len(sizes) == 1 and not self.reroutes:
            smaller = np.minimum(taken, self.size - taken)
            least = np.maximum(least, self.thickness * smaller * (self.degree.min() - smaller + 1))
        return least

    def crosses(self, other: "_Layer") -> bool:
        """Say whether each component meets each of the other's once, like EP and DP groups."""
        return (
            self.block_size * other.block_size == self.size
            and self.block_size**2 * self.size <= _MOST_CROSSING_WORK
            and len(np.unique(self.label * self.size + other.label)) == self.size
        )

    def against(self, other: "_Layer") -> Floats:
        """Bound the cuts of two crossing layers together.

        If this one's components give from `low` to `high` vertices each, at least high - low of the
        other's are partly taken.
        """
        count, cost = other.block_size, self.in_component
        best = np.full(self.size + 1, np.inf)
        best[::count] = count * cost
        for low, high in itertools.combinations(range(self.block_size + 1), 2):
            # One gives `low` and one `high`; by concavity all but one of the rest do so too.
            extra = np.arange((count - 2) * (high - low) + 1)
            highs, rest = np.divmod(extra, high - low)
            total = (count - 2 - highs) * cost[low] + (highs + 1) * cost[high] + cost[low + rest]
            at = (count - 1) * low + high + extra
            best[at] = np.minimum(best[at], total + (high - low) * other.in_component[1])
        return best


def _subset_sums(sizes: Ints) -> Bools:
    """Say, for each total, whether some of these sizes add up to it."""
    reachable = 1
    for size in sizes.tolist():
        reachable |= reachable << size
    return np.array([digit == "1" for digit in reversed(f"{reachable:b}")])
