"""Anneals on a smooth estimate of time, which only the busiest uplinks decide.

Hashing throws flows at cables much as a Poisson process would. Chernoff's bound then estimates a
phase's busiest cable as log(sum over groups of cables * exp(pressure)) / sharpness, and pressure
is a plain sum over the edges that leave a group, so a move's effect is quick to find.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from placer.arrays import Floats, Ints, occurrence, starts, sum_by
from placer.solve.control import SearchControl
from placer.solve.problem.partition import PartitionProblem
from placer.solve.search.anneal import THRESHOLDS, Adjacency

_RUNS = 40
_MOST_TRADES = 200
_HEAT = 0.3
# Chernoff's bound overshoots the mean of a maximum by about this much, over its sharpness.
_OVERSHOOT = 2


class PhaseTraffic(NamedTuple):
    bytes: Floats  # on each edge, both ways together
    flows: Floats | None  # hashed flows on each edge; None if routing spreads them evenly
    seconds: float  # as scored at the start
    floor: float  # what the hosts' own links take
    weight: float  # step seconds per second of this phase


class Uplinks(NamedTuple):
    rate: float  # of one cable, in bytes per second
    cables: Floats  # for each group of a level, in one direction


@dataclass(eq=False)
class Contention:
    problem: PartitionProblem
    uplinks: Sequence[Uplinks]
    phases: Sequence[PhaseTraffic]
    start: Ints

    def __post_init__(self) -> None:
        sizes = np.array([len(level.cables) for level in self.uplinks])
        self.group = self.problem.bins.group + starts(sizes)[:, None]
        self.cables = np.concatenate([level.cables for level in self.uplinks])
        self.sharpness = [self._sharpest(phase) for phase in self.phases]
        self.offsets = list(map(self._offset, self.phases, self.sharpness))
        self.loads = list(map(self._load, self.phases, self.sharpness))

    def _load(self, phase: PhaseTraffic, sharpness: float) -> Floats:
        """Return what each edge adds, by level, to the pressure on one directed cable."""
        load: Floats = sharpness * phase.bytes / np.array([[level.rate] for level in self.uplinks])
        if phase.flows is not None:
            load = phase.flows * np.expm1((load / phase.flows.clip(min=1)).clip(max=30))
        return load / 2

    def _pressure(self, load: Floats, assignment: Ints) -> Floats:
        ends = self.group[:, assignment[self.problem.a]], self.group[:, assignment[self.problem.b]]
        cut = (load * (ends[0] != ends[1])).ravel()
        return sum(sum_by(end.ravel(), cut, len(self.cables)) for end in ends) / self.cables

    def _estimate(self, phase: PhaseTraffic, sharpness: float) -> float:
        pressure = self._pressure(self._load(phase, sharpness), self.start)
        return float(np.logaddexp.reduce(pressure + np.log(self.cables))) / sharpness

    def _sharpest(self, phase: PhaseTraffic) -> float:
        options = np.geomspace(2, 100, 12) / phase.seconds
        return float(min(options, key=lambda sharpness: self._estimate(phase, sharpness)))

    def _offset(self, phase: PhaseTraffic, sharpness: float) -> float:
        """Return the pressure at which this phase's uplinks become as slow as its hosts."""
        overshoot = self._estimate(phase, sharpness) - phase.seconds
        if phase.seconds <= 1.01 * phase.floor:
            overshoot = max(overshoot, _OVERSHOOT / sharpness)
        return sharpness * (phase.floor + overshoot)

    def _traded(self) -> Ints:
        """Where siblings' uplinks differ, give the pieces that send most the strongest ones."""
        bins, leaf = self.problem.bins, self.group[0]
        cables, family = self.cables[leaf], bins.families
        sent = np.array([self._pressure(load, self.start)[leaf] * cables for load in self.loads])
        held, piece = np.bincount(self.start, minlength=len(leaf)), np.arange(len(leaf))

        def strain(pieces: Ints, places: Ints) -> Floats:
            """Return how far past its hosts' time the worst phase of each piece would be."""
            over = sent[:, pieces] / cables[places] - np.array(self.offsets)[:, None]
            seconds: Floats = (over / np.array(self.sharpness)[:, None]).max(axis=0)
            return seconds

        for _ in range(_MOST_TRADES):
            now = strain(piece, np.arange(len(leaf)))
            worst = np.full(len(leaf), now.argmax())
            others = np.arange(len(leaf))
            after = np.maximum(strain(piece[worst], others), strain(piece, worst))
            fits = (held[piece] <= bins.capacity[worst]) & (held[piece[worst]] <= bins.capacity)
            after[~fits | (family != family[worst])] = np.inf
            if after.min() >= now.max():
                break
            pair = [now.argmax(), after.argmin()]
            piece[pair] = piece[pair[::-1]]
        return np.argsort(piece)[self.start]

    def relieve(
        self, price: float, steps: int, random: np.random.Generator, control: SearchControl
    ) -> Ints:
        """Anneal from the start. `price` is the seconds that its tier bytes count for."""
        from placer.solve.search.kernels import relieve_steps

        problem, bins = self.problem, self.problem.bins
        plain = problem.weights * (price / problem.cost(self.start))
        graph = Adjacency.of(problem)
        edge_load = graph.per_edge(np.array([*self.loads, plain]))
        capacity = np.minimum(bins.capacity, problem.size)
        first_seat = np.append(starts(capacity), capacity.sum())
        seat_bin = np.repeat(np.arange(len(capacity)), capacity)
        start = self._traded()
        seat = first_seat[start] + occurrence(start)
        occupant = np.full(len(seat_bin), -1)
        occupant[seat] = np.arange(problem.size)
        weight = np.array([phase.weight for phase in self.phases]) / self.sharpness
        fixed = (
            *(graph.first_edge, graph.neighbour, edge_load, problem.need),
            *(np.ascontiguousarray(self.group.T), bins.max_ranks, first_seat, self.cables, weight),
        )
        change = np.zeros((bins.levels + 1, len(weight), 2))
        for temperature in plain.mean(axis=1).max() * _HEAT * np.linspace(1, 0.07, _RUNS):
            control.check()
            # Fresh sums, because they span many orders of magnitude.
            pressures = [self._pressure(load, seat_bin[seat]) for load in self.loads]
            pressure = np.stack(pressures, axis=1) - self.offsets
            totals = 1 + np.einsum("g,gp->p", self.cables, np.exp(pressure.clip(max=600)))
            moving = seat_bin, seat, occupant, pressure, totals, change
            seed = int(random.integers(2**62))
            relieve_steps(*fixed, *moving, THRESHOLDS, temperature, steps // _RUNS, seed)
        return seat_bin[seat]
