"""Placement as a graph problem: put units in bins so that little weight crosses groups of bins.

A unit is a slot, or the few slots that TP ties together. A bin is the hosts that are alike to
the network. An assignment is an array with each unit's bin.
"""

import functools
from dataclasses import dataclass, replace

import numpy as np

from placer.arrays import Floats, Ints, members_of, occurrence, relabel, sum_by

_MOST_SMALL_UNITS = 32
_MOST_SMALL_CHOICES = 320


@dataclass(frozen=True, eq=False)
class Bins:
    """Bins, and their nested groups. Level 0 is the finest."""

    capacity: Ints  # in units
    max_ranks: Ints  # the most ranks that one unit here may have
    group: Ints  # level, bin
    # For each level and group, the cost of breaking into it; above 0 only if it is wholly free.
    worth_keeping: tuple[Floats, ...]

    @property
    def levels(self) -> int:
        return len(self.group)

    @functools.cached_property
    def children(self) -> list[list[Ints]]:
        """List, by level, the groups inside each group of the next level, or in the root."""
        found = []
        for level, labels in enumerate(self.group):
            parent = np.zeros(labels.max() + 1, dtype=np.int64)
            if level + 1 < self.levels:
                parent[labels] = self.group[level + 1]
            found.append(members_of(parent))
        return found

    @functools.cached_property
    def families(self) -> Ints:
        """Label the bins so that those of one label can trade all their units at no cost."""
        parent = self.group[1] if self.levels > 1 else np.zeros_like(self.max_ranks)
        alone = np.bincount(self.group[0])[self.group[0]] == 1
        shared_label = parent * (self.max_ranks.max() + 1) + self.max_ranks
        return relabel(np.where(alone, shared_label, -1 - np.arange(len(parent))))

    def totals(self, per_bin: Ints) -> list[Ints]:
        """Sum a value over each group, level by level."""
        return [np.bincount(labels, per_bin).astype(np.int64) for labels in self.group]

    def fragmentation_cost(self, assignment: Ints) -> float:
        """Return the worth of the wholly free groups that an assignment breaks into."""
        used = np.unique(assignment)
        return sum(
            float(worth[np.unique(labels[used])].sum())
            for labels, worth in zip(self.group, self.worth_keeping, strict=True)
        )


@dataclass(frozen=True, eq=False)
class PartitionProblem:
    """Edge i joins units a[i] < b[i], and costs weights[level, i] at each level that parts them."""

    bins: Bins
    need: Ints  # ranks in each unit
    a: Ints
    b: Ints
    weights: Floats
    kind_bytes: Floats  # kind, edge

    @property
    def size(self) -> int:
        return len(self.need)

    @functools.cached_property
    def strength(self) -> Floats:
        """Return what each edge costs if it is cut at every level."""
        return np.ones(len(self.weights)) @ self.weights

    @functools.cached_property
    def full_capacity(self) -> Ints:
        """Return each bin's capacity for the largest units."""
        return np.where(self.bins.max_ranks >= self.need.max(), self.bins.capacity, 0)

    def cost(self, assignment: Ints) -> float:
        ends = assignment[self.a], assignment[self.b]
        return sum(
            float(weights[labels[ends[0]] != labels[ends[1]]].sum())
            for labels, weights in zip(self.bins.group, self.weights, strict=True)
        )

    def useful_bins(self, start: Ints) -> Ints:
        """Return the bins that some optimum needs: of like ones, no more than there are units."""
        bins = self.bins
        order = np.lexsort((bins.worth_keeping[0][bins.group[0]], -bins.capacity))
        return np.union1d(order[occurrence(bins.families[order]) < self.size], start)

    def is_small(self, start: Ints) -> bool:
        """Say whether an exact model can afford a variable for each unit in each useful bin."""
        return (
            self.size <= _MOST_SMALL_UNITS
            and self.size * len(self.useful_bins(start)) <= _MOST_SMALL_CHOICES
        )

    def in_blocks(self, block: Ints) -> "PartitionProblem | None":
        """Return the problem of placing equal blocks of units whole; None if they do not fit."""
        sizes = np.bincount(block)
        capacity = self.full_capacity // sizes[0]
        if sizes[0] == 1 or (sizes != sizes[0]).any() or capacity.sum() < len(sizes):
            return None
        a, b, sums = merge_edges(
            block[self.a], block[self.b], np.vstack([self.weights, self.kind_bytes])
        )
        bins = replace(self.bins, capacity=capacity, max_ranks=np.ones_like(capacity))
        return PartitionProblem(
            bins, np.ones_like(sizes), a, b, sums[: bins.levels], sums[bins.levels :]
        )


def merge_edges(a: Ints, b: Ints, values: Floats) -> tuple[Ints, Ints, Floats]:
    """Merge parallel edges and drop loops, summing each row of `values`."""
    apart = a != b
    size = max(a.max(initial=0), b.max(initial=0)) + 1
    keys = np.minimum(a, b)[apart] * size + np.maximum(a, b)[apart]
    keys, edge = np.unique(keys, return_inverse=True)
    sums = np.array([sum_by(edge, row[apart], len(keys)) for row in values])
    return keys // size, keys % size, sums


def laplacian(size: int, a: Ints, b: Ints, weight: Floats) -> Floats:
    matrix = np.zeros((size, size))
    matrix[a, b] = matrix[b, a] = -weight
    matrix[np.diag_indices(size)] = -matrix.sum(axis=1)
    return matrix
