"""Orders of a region's units in which a run of neighbours is a compact piece of the job."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from placer.arrays import Floats, Ints, components, relabel, sum_by
from placer.solve.problem.grid import Grid, grow, neighbours
from placer.solve.problem.partition import laplacian, merge_edges

_MOST_DENSE_VERTICES = 128
_UNEVEN_TRIES = 40


@dataclass(frozen=True, eq=False)
class Region:
    """Some units, and the edges among them; `a` and `b` index `units`."""

    units: Ints
    a: Ints
    b: Ints
    weights: Floats  # level, edge

    def parts(self, label: Ints) -> Iterator[tuple[int, "Region"]]:
        """Yield each label with the region of its units."""
        inside = np.flatnonzero(label[self.a] == label[self.b])
        inside = inside[np.argsort(label[self.a[inside]], kind="stable")]
        members = np.argsort(label, kind="stable")
        labels, first = np.unique(label[members], return_index=True)
        edge_groups = np.split(inside, np.searchsorted(label[self.a[inside]], labels[1:]))
        local = np.empty(len(label), dtype=np.int64)
        member_groups = np.split(members, first[1:])
        for name, chosen, edges in zip(labels, member_groups, edge_groups, strict=True):
            local[chosen] = np.arange(len(chosen))
            a, b = local[self.a[edges]], local[self.b[edges]]
            yield int(name), Region(self.units[chosen], a, b, self.weights[:, edges])


def coordinates(grid: Grid, units: Ints) -> tuple[Ints, Ints]:
    """Count rows and columns from the region's corner, also where it wraps round a ring."""
    row = _unwrapped(grid.row[units], grid.rows, 1)
    return row, _unwrapped(grid.column[units], grid.columns, math.lcm(*grid.block_widths))


def _unwrapped(position: Ints, count: int, block: int) -> Ints:
    present = np.unique(position)
    gaps = np.diff(present, prepend=present[-1] - count)
    return (position - int(present[gaps.argmax()]) // block * block) % count


def curves(
    grid: Grid, region: Region, weight: Floats, piece: float, most: int, random: np.random.Generator
) -> list[Ints]:
    """Return up to `most` orders that suit pieces of about `piece` units, likeliest first."""
    if grid.rows == 1:
        found = _gridless_curves(grid, region, weight, random)
    else:
        found = _banded_curves(grid, region, weight, piece, random)
    distinct: dict[bytes, Ints] = {}
    for order in itertools.islice(found, 3 * most):
        distinct[order.tobytes()] = order
        if len(distinct) == most:
            break
    return list(distinct.values())


def _banded_curves(
    grid: Grid, region: Region, weight: Floats, piece: float, random: np.random.Generator
) -> Iterator[Ints]:
    """Yield orders that snake along bands of rows, and up and down blocks of columns in each."""
    row, column = coordinates(grid, region.units)
    rows, columns = int(row.max()) + 1, int(column.max()) + 1
    is_rung = column[region.a] == column[region.b]
    per_unit = [float(weight[edges].sum()) / len(row) for edges in (~is_rung, is_rung)]
    # A piece h rows high cuts h row edges and piece / h rungs.
    height = math.sqrt(piece * per_unit[1] / per_unit[0]) if per_unit[0] else rows
    width = piece / min(max(height, 1), rows)
    blocks = [block for block in grid.block_widths if block <= piece]
    shapes = [
        (heights, block)
        for heights in _band_heights(rows, height, random)
        for block in (1, *blocks)
    ]
    strips = {round(width * factor) for factor in (0.7, 1, 1.4)} - {0, 1}
    shapes[3:3] = [((rows,), strip) for strip in (*blocks, *sorted(strips))]
    for heights, block in shapes:
        band = np.repeat(np.arange(len(heights)), heights)[row]
        across = np.where(band % 2, -(-columns // block) * block - 1 - column, column)
        down = np.where(across // block % 2, -row, row)
        yield np.lexsort((np.where(row % 2, -across, across), down, across // block, band))


def _band_heights(rows: int, ideal: float, random: np.random.Generator) -> list[tuple[int, ...]]:
    """List ways to divide rows into bands: even ones first, near the ideal height first."""

    def misfit(heights: tuple[int, ...]) -> float:
        # The first and last band have a free edge, so one border fewer than bands is paid for.
        return sum(height * height for height in heights) + ideal**2 * (len(heights) - 1)

    counts = sorted(range(1, rows + 1), key=lambda bands: misfit(_even_heights(rows, bands)))
    even = [
        _even_heights(rows, bands) for bands in dict.fromkeys([*counts[:2], 1, *counts[2:4], rows])
    ]
    uneven: dict[tuple[int, ...], None] = {}
    for start in even[:4]:
        # Each try moves up to two rows from one band to another, and shuffles the bands.
        heights, tries = np.tile(start, (_UNEVEN_TRIES, 1)), np.arange(_UNEVEN_TRIES)
        moves = random.integers(3, size=_UNEVEN_TRIES)
        for move, (giver, taker) in enumerate(random.integers(len(start), size=(2, 2, len(tries)))):
            heights[tries, giver] -= moves > move
            heights[tries, taker] += moves > move
        whole = random.permuted(heights[heights.min(axis=1) > 0], axis=1)
        uneven |= dict.fromkeys(map(tuple, whole.tolist()))
    noise = dict(zip(uneven, random.uniform(1, 1.1, len(uneven)).tolist(), strict=True))
    return even + sorted(uneven, key=lambda heights: misfit(heights) * noise[heights])


def _even_heights(rows: int, bands: int) -> tuple[int, ...]:
    return tuple((rows + band) // bands for band in range(bands))


def _gridless_curves(
    grid: Grid, region: Region, weight: Floats, random: np.random.Generator
) -> Iterator[Ints]:
    size = len(region.units)
    yield np.argsort(coordinates(grid, region.units)[1])
    yield np.argsort(region.units)
    graph = neighbours(size, region.a, region.b, weight)
    while True:
        noisy = weight * random.uniform(1, 1.02, len(weight))
        yield _by_clusters(size, region.a, region.b, noisy)
        yield np.argsort(_fiedler(size, region.a, region.b, noisy, np.ones(size)), kind="stable")
        far = int(_by_distance(size, region.a, region.b, weight, int(random.integers(size)))[-1])
        yield _by_distance(size, region.a, region.b, weight, far)
        yield grow(graph, far, newest_first=False)


def _by_distance(size: int, a: Ints, b: Ints, weight: Floats, first: int) -> Ints:
    """Order by distance from one vertex, where heavy edges are short; then the other parts."""
    from scipy.sparse import coo_array, csgraph

    carries = weight > 0
    a, b, weight = a[carries], b[carries], weight[carries]
    part = components(size, a, b)
    part[part == part[first]] = -1
    sources = np.append(np.unique(part)[1:], first)
    lengths = coo_array((1 / weight, (a, b)), shape=(size, size))
    distance = csgraph.dijkstra(lengths, directed=False, indices=sources, min_only=True)
    return np.lexsort((distance, part))


def _match(size: int, a: Ints, b: Ints, merit: Floats) -> Ints:
    """Pair up vertices along the best edges, and return each one's pair number."""
    pair = list(range(size))
    free = [True] * size
    order = np.argsort(-merit, kind="stable")
    for one, other in zip(a[order].tolist(), b[order].tolist(), strict=True):
        if free[one] and free[other]:
            free[one] = free[other] = False
            pair[other] = one
    return relabel(np.array(pair))


def _by_clusters(size: int, a: Ints, b: Ints, weight: Floats, mass: Ints | None = None) -> Ints:
    """Order vertices by merging pairs recursively, turning each pair towards its neighbours."""
    if not len(a):
        return np.arange(size)
    mass = np.ones(size, dtype=np.int64) if mass is None else mass
    pair = _match(size, a, b, weight / (mass[a] * mass[b]))
    pairs = int(pair.max()) + 1
    # A star sheds one vertex per round, so matching would never finish.
    if pairs > 0.9 * size > 10:
        return grow(neighbours(size, a, b, weight), 0)
    coarse_a, coarse_b, (coarse,) = merge_edges(pair[a], pair[b], weight[None])
    heavier = np.bincount(pair, mass).astype(np.int64)
    position = np.argsort(_by_clusters(pairs, coarse_a, coarse_b, coarse, heavier))[pair]
    gap = position[b] - position[a]
    pull = weight * np.sign(gap) / np.maximum(abs(gap), 1)
    return np.lexsort((np.bincount(a, pull, size) - np.bincount(b, pull, size), position))


def _fiedler(size: int, a: Ints, b: Ints, weight: Floats, mass: Floats) -> Floats:
    """Return the graph's Fiedler vector; for a large graph, a smoothed coarse one."""
    if size < 3 or not weight.any():
        return np.arange(size, dtype=np.float64)
    if size <= _MOST_DENSE_VERTICES:
        root = np.sqrt(mass)
        matrix = laplacian(size, a, b, weight / weight.max()) / np.outer(root, root)
        vector: Floats = np.linalg.eigh(matrix)[1][:, 1] / root
        # Rounding and a fixed sign keep the order the same on every machine.
        return np.round(vector if vector[abs(vector).argmax()] > 0 else -vector, 6)
    pair = _match(size, a, b, weight / (mass[a] * mass[b]))
    if pair.max() + 1 > 0.9 * size:
        return np.argsort(grow(neighbours(size, a, b, weight), 0)).astype(np.float64)
    coarse_a, coarse_b, (coarse,) = merge_edges(pair[a], pair[b], weight[None])
    value = _fiedler(int(pair.max()) + 1, coarse_a, coarse_b, coarse, sum_by(pair, mass, 0))[pair]
    degree = np.bincount(a, weight, size) + np.bincount(b, weight, size) + weight.max() * 1e-9
    for _ in range(20):
        pull = weight * (value[b] - value[a])
        value = value + 0.7 * (np.bincount(a, pull, size) - np.bincount(b, pull, size)) / degree
    return value
