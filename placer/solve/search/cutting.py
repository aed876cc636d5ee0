"""Cuts a curve into runs and gives each run a group that can hold it."""

import functools
from dataclasses import dataclass, field

import numpy as np

from placer.arrays import Floats, Ints

Runs = list[tuple[int, int]]  # each run's length and class, along the curve

# A curve is cut only between blocks of units if its table of runs would be larger than this.
_MOST_CELLS = 70_000
_SHAKE = 0.05  # of what one unit alone costs


@dataclass(frozen=True, eq=False)
class Classes:
    """Groups that are alike, smallest first."""

    groups: list[list[int]]
    capacity: Ints
    inner: list[Floats] | None  # what each costs inside, by size; None at the lowest level

    @functools.cached_property
    def count(self) -> Ints:
        return np.array([len(groups) for groups in self.groups])

    def best_fit(self, size: int) -> Runs:
        """Fill the largest groups, and end with the smallest that holds the rest."""
        runs: Runs = []
        left = self.count.copy()
        while size:
            fitting = np.flatnonzero((self.capacity >= size) & (left > 0))
            chosen = int(fitting[0] if len(fitting) else np.flatnonzero(left)[-1])
            runs.append((min(size, int(self.capacity[chosen])), chosen))
            left[chosen] -= 1
            size -= runs[-1][0]
        return runs

    def inner_cost(self, runs: Runs) -> float:
        return sum(float(self.inner[c][length]) for length, c in runs) if self.inner else 0

    def labels(self, order: Ints, runs: Runs) -> Ints:
        """Return the group of each unit."""
        unused = [iter(groups) for groups in self.groups]
        label = np.empty(len(order), dtype=np.int64)
        label[order] = np.repeat([next(unused[c]) for _, c in runs], [length for length, _ in runs])
        return label


@dataclass(eq=False)
class Cutter:
    """Searches the cuts of one curve. Prices for the classes stand in for their limited numbers."""

    order: Ints
    classes: Classes
    block: int
    cost: Floats  # start, length; both in blocks
    inner: Floats  # class, length
    longest: Ints
    prices: Floats
    bound: float = -np.inf
    best: float = np.inf
    best_runs: Runs = field(default_factory=list)

    @property
    def size(self) -> int:
        return len(self.cost)

    @functools.cached_property
    def spare(self) -> int:
        return int(self.longest @ self.classes.count) - self.size

    def runs(self) -> Runs:
        """Return the best cut, with lengths in units."""
        runs = [(length * self.block, c) for length, c in self.best_runs]
        runs[-1] = (runs[-1][0] - (self.size * self.block - len(self.order)), runs[-1][1])
        return runs

    def offer(self, runs: Runs) -> None:
        lengths, classes = np.array(runs).T
        total = float(self.cost[np.cumsum(lengths) - lengths, lengths].sum())
        total += float(self.inner[classes, lengths].sum())
        if total < self.best:
            self.best, self.best_runs = total, runs

    def shortest_path(self, prices: Floats, limited: bool) -> tuple[Floats, Runs]:
        """Return the priced cost of reaching each position, and the runs that reach the end."""
        from placer.solve.search.kernels import cut_curve

        count = self.classes.count
        shortest = np.full(len(count), int(self.classes.inner is not None))
        value = np.empty(self.size + 1)
        left = np.empty((self.size + 1, len(count) + 1), dtype=np.int64)
        step = np.zeros((self.size + 1, 2), dtype=np.int64)
        spare = self.spare if limited else -1
        cut_curve(
            self.cost, self.inner, shortest, self.longest, count, prices, spare, value, left, step
        )
        runs, position = [], self.size if np.isfinite(value[-1]) else 0
        while position:
            runs.append((step.item(position, 0), step.item(position, 1)))
            position -= runs[-1][0]
        return value, runs[::-1]

    def improve(self, rounds: int, beat: float = np.inf) -> None:
        """Take subgradient steps on the prices, until this curve is seen not to beat `beat`."""
        count, prices, pace = self.classes.count, self.prices, 1.0
        for _ in range(rounds):
            value, relaxed = self.shortest_path(prices, limited=False)
            if not relaxed:
                return
            bound = value[-1] - prices @ count
            if bound > self.bound:
                self.bound, self.prices = bound, prices
            else:
                pace *= 0.8
            if self.bound >= min(beat, self.best) - 1e-9 * abs(self.bound):
                return
            if runs := self.shortest_path(prices, limited=True)[1]:
                self.offer(runs)
            excess = np.bincount([c for _, c in relaxed], minlength=len(count)) - count
            if self.classes.inner is None:
                # A larger group can always stand in, so each limit counts the larger classes too.
                rises, excess = np.diff(prices, prepend=0), np.cumsum(excess[::-1])[::-1]
                prices = np.cumsum(self._stepped(rises, excess, bound, pace))
            else:
                prices = self._stepped(prices, excess, bound, pace)

    def shake(self, tries: int, random: np.random.Generator) -> None:
        """Cut at prices a little off the best ones, which use up the classes in other orders."""
        spread = _SHAKE * float(self.cost[0, 1])
        for _ in range(tries):
            if self.best - self.bound <= 1e-9 * abs(self.bound):
                return
            prices = random.normal(self.prices, spread)
            if runs := self.shortest_path(prices, limited=True)[1]:
                self.offer(runs)

    def _stepped(self, prices: Floats, excess: Ints, bound: float, pace: float) -> Floats:
        excess = np.where(prices > 0, excess, np.maximum(excess, 0))
        gap = self.best - bound if np.isfinite(self.best) else float(self.cost[0, 1])
        return np.maximum(prices + pace * gap * excess / max(int(excess @ excess), 1), 0)


def cutter_for(
    order: Ints, a: Ints, b: Ints, weight: Floats, classes: Classes, align: int
) -> Cutter | None:
    """Prepare to cut a curve in blocks that suit `align` rows; None if they do not fit."""
    lengths_tried = classes.capacity.sum() / 10 if classes.inner else classes.capacity.max()
    block = int(np.ceil(np.sqrt(len(order) * lengths_tried / _MOST_CELLS)))
    block = next((n for n in range(block, 2 * block) if align % n == 0 or n % align == 0), block)
    size, longest = -(-len(order) // block), classes.capacity // block
    longest = np.where(classes.capacity >= len(order), size, longest)
    if longest @ classes.count < size:
        return None
    lengths = np.minimum(np.arange(longest.max() + 1) * block, len(order))
    inner = np.zeros((len(longest), len(lengths)))
    for row, curve in zip(inner, classes.inner or (), strict=False):
        row[:] = curve[np.minimum(lengths, len(curve) - 1)]
    position = np.argsort(order) // block
    cost = _run_costs(size, int(longest.max()), position[a], position[b], weight)
    return Cutter(order, classes, block, cost, inner, longest, np.zeros(len(longest)))


def _run_costs(size: int, longest: int, a: Ints, b: Ints, weight: Floats) -> Floats:
    """Return half the weight that leaves each run, by its start and length."""
    low, high = np.minimum(a, b), np.maximum(a, b)
    near = high - low < longest
    padded = size + longest
    back = np.bincount(high[near] * longest + (high - low)[near], weight[near], padded * longest)
    degree = np.bincount(a, weight, padded) + np.bincount(b, weight, padded)
    # added[end, reach] is what a run gains from its unit `end`, when `reach` units come before it.
    added = degree[:, None] / 2 - np.cumsum(back.reshape(padded, longest), axis=1)
    row, cell = added.strides
    by_start = np.lib.stride_tricks.as_strided(added, (size, longest), (row, row + cell))
    cost = np.zeros((size, longest + 1))
    np.cumsum(by_start, axis=1, out=cost[:, 1:])
    return cost
