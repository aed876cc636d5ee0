"""Fills the lowest groups with whole clusters of units.

Bisection cannot see that a clique of ten needs a leaf with ten free hosts. This can.
"""

import heapq
import math
from dataclasses import dataclass

import numpy as np

from placer.arrays import Floats, Ints, sum_by
from placer.solve.control import SearchControl
from placer.solve.problem.partition import PartitionProblem
from placer.solve.search.overflow import in_bins

# Past these, merging is slow, and the clusters seldom beat bisection.
_LARGEST_LEAF = 128
_MOST_EDGES_PER_UNIT = 40


@dataclass(frozen=True, eq=False)
class _Cluster:
    units: list[int]
    outside: float  # the weight from it to the rest of its pod
    halves: tuple["_Cluster", ...] = ()

    @property
    def bond(self) -> float:
        """Return the weight between its halves."""
        return (sum(half.outside for half in self.halves) - self.outside) / 2

    def __lt__(self, other: "_Cluster") -> bool:
        """Put the largest first."""
        return len(self.units) > len(other.units)


def repacked(problem: PartitionProblem, assignment: Ints, control: SearchControl) -> Ints:
    """Choose the units' leaves afresh. A cluster stays in its pod if a leaf there holds it."""
    bins = problem.bins
    pod_of_leaf = np.zeros(bins.group[0].max() + 1, dtype=np.int64)
    if bins.levels > 1:
        pod_of_leaf[bins.group[0]] = bins.group[1]
    pod = pod_of_leaf[bins.group[0, assignment]]
    room = bins.totals(problem.full_capacity)[0] * np.isin(pod_of_leaf, pod)
    near = (pod[problem.a] == pod[problem.b]) & (problem.strength > 0)
    is_slow = room.max() > _LARGEST_LEAF or near.sum() > _MOST_EDGES_PER_UNIT * problem.size
    # Room falls short where some small units need the small hosts.
    if is_slow or room.sum() < problem.size:
        return assignment
    edges = problem.a[near], problem.b[near], problem.strength[near]
    waiting = sorted(_clusters(problem.size, *edges, room, control))
    leaf = np.full(problem.size, -1)
    while waiting:
        control.check()
        cluster = heapq.heappop(waiting)
        fitting = np.flatnonzero(room >= len(cluster.units))
        at_home = fitting[pod_of_leaf[fitting] == pod[cluster.units[0]]]
        is_worth_moving = len(fitting) and cluster.bond >= cluster.outside
        if cluster.halves and not len(at_home) and not is_worth_moving:
            for half in cluster.halves:
                heapq.heappush(waiting, half)
            continue
        fitting = at_home if len(at_home) else fitting
        leaf[cluster.units] = tightest = fitting[room[fitting].argmin()]
        room[tightest] -= len(cluster.units)
    return in_bins(problem, leaf)


def _clusters(
    size: int, a: Ints, b: Ints, weight: Floats, room: Ints, control: SearchControl
) -> list[_Cluster]:
    """Merge the most densely joined clusters, as long as the groups could still hold them all."""
    largest = min(int(room.max()), size)
    # pieces[k, t - 1] is how many pieces of t units can be cut from k. The clusters cannot hold
    # more such pieces than the groups do.
    pieces = np.arange(largest + 1)[:, None] // np.arange(1, largest + 1)
    spare = pieces[np.minimum(room, largest)].sum(axis=0) - size * pieces[1]
    degree = sum_by(np.append(a, b), np.tile(weight, 2), size).tolist()
    clusters = {unit: _Cluster([unit], degree[unit]) for unit in range(size)}
    mass = [1] * size
    links: list[dict[int, float]] = [{} for _ in range(size)]
    merges = list(zip((-weight).tolist(), a.tolist(), b.tolist(), strict=True))
    for merit, one, other in merges:
        links[one][other] = links[other][one] = -merit
    heapq.heapify(merges)
    while merges:
        control.check()
        _, one, other = heapq.heappop(merges)
        if one not in clusters or other not in clusters:
            continue
        if (total := mass[one] + mass[other]) > largest:
            continue
        left = spare + pieces[mass[one]] + pieces[mass[other]] - pieces[total]
        if left.min() < 0:
            continue
        spare, merged = left, len(mass)
        halves = clusters.pop(one), clusters.pop(other)
        outside = halves[0].outside + halves[1].outside - 2 * links[one][other]
        clusters[merged] = _Cluster(halves[0].units + halves[1].units, outside, halves)
        mass.append(total)
        joined: dict[int, float] = {}
        for half in one, other:
            for third, bond in links[half].items():
                if third in clusters and total + mass[third] <= largest:
                    joined[third] = joined.get(third, 0) + bond
        links.append(joined)
        for third, bond in joined.items():
            links[third][merged] = bond
            heapq.heappush(merges, (-bond / math.sqrt(total * mass[third]), third, merged))
    return list(clusters.values())
