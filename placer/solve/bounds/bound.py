"""Puts the bounds together. docs/concepts/placement.md argues why each is valid."""

import logging
from dataclasses import dataclass

import numpy as np

from placer.arrays import Floats, Ints, occurrence, sum_by
from placer.solve.bounds.knapsack import InnerCosts, share_out
from placer.solve.bounds.layers import least_cuts
from placer.solve.bounds.tiles import Tiles, best_prices
from placer.solve.control import SearchControl
from placer.solve.problem.grid import Grid
from placer.solve.problem.partition import PartitionProblem, laplacian
from placer.workload.traffic.matrix import KINDS

_log = logging.getLogger(__name__)

_RING_KINDS = ("tp", "dp", "other")
_MOST_DEGREE_CELLS = 20_000_000
_MOST_SPECTRAL_VERTICES = 1536


@dataclass(frozen=True, eq=False)
class SizeCosts:
    """A level costs at least `constant` plus the sum over its groups of by_size[units held]."""

    by_size: Floats
    constant: float = 0
    # On a grid, the tiles and the row prices that these costs come from.
    priced: tuple[Tiles, Floats] | None = None


@dataclass(frozen=True, eq=False)
class Bound:
    value: float
    # The search uses these as estimates of what a group costs inside.
    inner: InnerCosts
    levels: tuple[SizeCosts, ...] = ()


def lower_bound(
    problem: PartitionProblem,
    grid: Grid,
    control: SearchControl,
    reroutes: bool = False,
    enough: float = np.inf,
) -> Bound:
    """Bound the cost of any assignment. `reroutes` allows for rings that NCCL reorders.

    The rows are priced, which loads OR-Tools, only if the bound is still below `enough`.
    """
    capacity = _capacity(problem)
    totals = [np.minimum(total, problem.size) for total in problem.bins.totals(capacity)]

    def shared_out(levels: list[SizeCosts]) -> Bound:
        costs = [level.by_size for level in levels]
        total, inner = share_out(problem.bins, capacity, problem.size, costs, control)
        return Bound(total + sum(level.constant for level in levels), inner, tuple(levels))

    levels = [
        _level_costs(problem, grid, weights, capacities, control, reroutes)
        for weights, capacities in zip(problem.weights, totals, strict=True)
    ]
    best = shared_out(levels)
    for level, plain in enumerate(levels):
        if best.value >= enough or not plain.priced:
            continue
        tiles = plain.priced[0]
        if (prices := best_prices(tiles, totals[level], control)) is not None:
            levels[level] = tile_costs(tiles, prices, control)
            best = max(best, shared_out(levels), key=lambda bound: bound.value)
    spectral = _spectral(problem, capacity) if grid.rows == 1 and not reroutes else 0
    return Bound(max(best.value, spectral, 0), best.inner, best.levels)


def least_boundaries(
    problem: PartitionProblem, grid: Grid, weights: Floats, largest: int, control: SearchControl
) -> Floats:
    """Bound half the weight of the edges that leave any k units, for k from 0 to `largest`."""
    return _level_costs(problem, grid, weights, np.array([largest]), control, False).by_size


def _capacity(problem: PartitionProblem) -> Ints:
    """Return each bin's capacity, capped by the number of units small enough for it."""
    bins = problem.bins
    return np.minimum(
        bins.capacity, np.searchsorted(np.sort(problem.need), bins.max_ranks, "right")
    )


def _level_costs(
    problem: PartitionProblem,
    grid: Grid,
    weights: Floats,
    capacities: Ints,
    control: SearchControl,
    reroutes: bool,
) -> SizeCosts:
    """Return the costs of one level, with no prices."""
    largest = int(capacities.max())
    if not weights.any():
        return SizeCosts(np.zeros(largest + 1))
    # Each kind is bounded apart, so that a ring and an all-to-all on one edge both count.
    parts = problem.kind_bytes * (weights / problem.kind_bytes.sum(axis=0))
    if grid.rows > 1:
        tiles = _tiles(problem, grid, parts, largest, reroutes)
        if tiles.is_affordable:
            return tile_costs(tiles, np.zeros(grid.rows), control)
        _log.debug("The grid of %d rows is too large for tiles; using a weaker bound", grid.rows)
    whole = _boundary(problem.size, problem.a, problem.b, parts, reroutes)
    if not reroutes:
        graph = problem.size, problem.a, problem.b
        together = least_cuts(*graph, [(weights, False)])
        whole = np.max([whole, together, _by_degrees(*graph, weights)], axis=0)
    return SizeCosts(whole[: largest + 1] / 2)


def tile_costs(tiles: Tiles, prices: Floats, control: SearchControl) -> SizeCosts:
    """Return the cost of each size's cheapest tile, at these row prices."""
    earned = float(prices.sum()) * tiles.columns
    return SizeCosts(tiles.cheapest(prices, control)[0], earned, (tiles, prices))


def _boundary(size: int, a: Ints, b: Ints, parts: Floats, reroutes: bool) -> Floats:
    rings = [reroutes and kind in _RING_KINDS for kind in KINDS]
    return least_cuts(size, a, b, list(zip(parts, rings, strict=True)))


def _tiles(
    problem: PartitionProblem, grid: Grid, parts: Floats, largest: int, reroutes: bool
) -> Tiles:
    rows, columns = grid.rows, grid.columns
    low, high = np.sort([grid.row[problem.a], grid.row[problem.b]], axis=0)
    a, b = grid.column[problem.a], grid.column[problem.b]
    known: dict[bytes, Floats] = {}
    row_cost = []
    for row in range(rows):
        edges = np.flatnonzero((low == row) & (high == row))
        graph = a[edges], b[edges], parts[:, edges]
        key = b"".join(part.tobytes() for part in graph)
        if key not in known:
            known[key] = _boundary(columns, *graph, reroutes)
        row_cost.append(known[key])
    sure = [not (reroutes and kind in _RING_KINDS) for kind in KINDS]
    first = np.where(high == low + 1, low, rows - 1)
    rungs = (high == low + 1) | (high - low == rows - 1)
    table = sum_by((first * columns + a)[rungs], parts[sure].sum(axis=0)[rungs], rows * columns)
    return Tiles(np.array(row_cost) / 2, table.reshape(rows, columns).min(axis=1) / 2, largest)


def _by_degrees(size: int, a: Ints, b: Ints, weight: Floats) -> Floats:
    """Bound the cut of k = 0..size vertices: each keeps at most its k - 1 heaviest edges."""
    least = np.zeros(size + 1)
    ends, weight = np.concatenate([a, b]), np.tile(weight, 2)
    degree = np.bincount(ends, minlength=size)
    if not len(ends) or size * degree.max() > _MOST_DEGREE_CELLS:
        return least
    order = np.lexsort((-weight, ends))
    table = np.zeros((size, degree.max()))
    table[ends[order], occurrence(ends[order])] = weight[order]
    lost = np.sort(np.cumsum(table[:, ::-1], axis=1)[:, ::-1], axis=0)
    least[1 : degree.max() + 1] = np.diagonal(np.cumsum(lost, axis=0))
    return np.maximum(least, least[::-1])


def _spectral(problem: PartitionProblem, capacity: Ints) -> float:
    """Return Donath and Hoffman's bound: half the sum of group sizes times eigenvalues."""
    if problem.size > _MOST_SPECTRAL_VERTICES or not problem.strength.any():
        return 0
    values = np.linalg.eigvalsh(laplacian(problem.size, problem.a, problem.b, problem.strength))
    # Lower each past its rounding error. Single precision then hides the last digits, which vary
    # with the number of threads.
    lowered = (values - 1e-6 * values[-1]).astype(np.float32)
    values = np.maximum(lowered.astype(np.float64), 0)
    total, used = 0.0, problem.strength > 0
    for weights, totals in zip(problem.weights, problem.bins.totals(capacity), strict=True):
        filled = np.minimum(np.cumsum(np.sort(totals)[::-1]), problem.size)
        sizes = np.diff(filled, prepend=0)[: problem.size]
        share = (weights[used] / problem.strength[used]).min()
        total += share * float(sizes @ values[: len(sizes)]) / 2
    return total
