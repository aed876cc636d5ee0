"""Simulated annealing over single units."""

from typing import NamedTuple

import numpy as np

from placer.arrays import Floats, Ints, occurrence
from placer.solve.control import SearchControl
from placer.solve.problem.partition import PartitionProblem, arcs_of

_TEMPERATURES = 100
_LONGEST_RUN = 1_000_000  # steps between two checks for a stop
# Exponential deviates: a move is taken if it costs less than one of these times the temperature.
THRESHOLDS = -np.log((np.arange(4096) + 0.5) / 4096)


class Adjacency(NamedTuple):
    """Each edge from both ends, sorted by unit."""

    first_edge: Ints
    neighbour: Ints
    edge: Ints

    @classmethod
    def of(cls, problem: PartitionProblem) -> "Adjacency":
        first_edge, _, neighbour, edge = arcs_of(problem.size, problem.a, problem.b)
        return cls(first_edge, neighbour, edge)

    def per_edge(self, values: Floats) -> Floats:
        """Transpose values whose last axis is the edge into this order."""
        return np.ascontiguousarray(values.T[self.edge])


def anneal(
    problem: PartitionProblem,
    start: Ints,
    steps: int,
    heat: float,
    random: np.random.Generator,
    control: SearchControl,
) -> Ints:
    """Return the cheapest assignment seen. `heat` is the first temperature, in edge weights."""
    from placer.solve.search.kernels import anneal_steps

    bins, size = problem.bins, problem.size
    edges = Adjacency.of(problem)
    parted = np.cumsum(np.vstack([np.zeros(len(problem.a)), problem.weights]), axis=0)

    place, capacity = start.copy(), np.minimum(bins.capacity, size)
    identity, load = np.arange(len(capacity)), np.bincount(start, minlength=len(capacity))
    index = occurrence(place)
    member = np.zeros((len(capacity), capacity.max() + 1), dtype=np.int64)
    member[place, index] = np.arange(size)
    graph = edges.first_edge, edges.neighbour, edges.per_edge(parted), problem.need
    bin_facts = np.ascontiguousarray(bins.group.T), bins.max_ranks, bins.families
    state = capacity, identity, place, load, member, index

    best, lowest, change = start, 0.0, 0.0
    runs = max(_TEMPERATURES, steps // _LONGEST_RUN)
    for temperature in heat * _typical_weight(problem) * np.linspace(1, 0.15, runs):
        control.check()
        seed = int(random.integers(2**62))
        change += anneal_steps(
            *graph, *bin_facts, *state, THRESHOLDS, temperature, steps // runs, seed
        )
        if change < lowest:
            best, lowest = identity[place], change
    return best


def _typical_weight(problem: PartitionProblem) -> float:
    """Return the mean edge weight at the level that weighs most, scaled for dense graphs."""
    weights = problem.weights[problem.weights.sum(axis=1).argmax()]
    degree = 2 * len(weights) / problem.size
    return float(weights.mean() * np.sqrt(max(degree / 4, 1))) if len(weights) else 0
