"""A tile is how many units of each row one group takes. This finds the cheapest of each size.

A tile pays for half of each edge that leaves it: in a row, the least that taking so many units
must cut; between neighbouring rows, one rung for each unit that one row has more than the other.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from placer.arrays import Floats, Ints
from placer.solve.control import SearchControl

# Cells of dynamic programming that one level may spend, on its first pass and on pricing.
_MOST_WORK = 120_000_000
_PRICING_WORK = 30_000_000
_STEP_OVERHEAD = 4000
_MOST_PRICINGS = 60
# Cells that listing tiles may fill. It keeps them all, at 8 bytes each.
_MOST_LISTING_WORK = 12_000_000


@dataclass(frozen=True, eq=False)
class Tiles:
    row_cost: Floats  # row, units taken
    rung_cost: Floats  # from each row to the next; the last wraps round to the first
    largest: int

    @property
    def rows(self) -> int:
        return len(self.row_cost)

    @property
    def columns(self) -> int:
        return int(self.row_cost.shape[1]) - 1

    @property
    def _path_work(self) -> int:
        widest = min(self.largest + 1, self.row_cost.shape[1])
        return self.rows * (widest * (self.largest + 1) + _STEP_OVERHEAD)

    @property
    def _wraps(self) -> bool:
        return bool(self.rung_cost[-1]) and self._path_work * (self.rows + 1) <= _MOST_WORK

    @property
    def work(self) -> int:
        return self._path_work * (self.rows + 1 if self._wraps else 1)

    @property
    def is_affordable(self) -> bool:
        return self.work <= _MOST_WORK

    def cost_of(self, shapes: Ints) -> Floats:
        rungs = self.rung_cost if self._wraps else np.append(self.rung_cost[:-1], 0)
        steps = abs(shapes - np.roll(shapes, -1, axis=1))
        costs: Floats = (self.row_cost[np.arange(self.rows), shapes] + steps * rungs).sum(axis=1)
        return costs

    def cheapest(
        self, prices: Floats, control: SearchControl, shapes: bool = False
    ) -> tuple[Floats, Ints]:
        """Return each size's least cost after earning the row prices, and its tile if asked."""
        best = np.full(self.largest + 1, np.inf)
        tiles = np.zeros((self.largest + 1, self.rows), dtype=np.int64)
        for path in self._paths(self._priced(prices, 0)):
            control.check()
            value, found = path.cheapest(shapes)
            tiles[value < best] = found[value < best]
            best = np.minimum(best, value)
        return best, tiles

    def within(
        self, prices: Floats, offset: Floats, slack: float, most: int, control: SearchControl
    ) -> tuple[Ints, float] | None:
        """List about `most` tiles whose priced cost plus offset[size] is least.

        Also return a limit, at most `slack` above the least sum, that no tile left out is below.
        Return None if the tiles are too large to list.
        """
        slack = min(slack, self._even_cost)
        cost = self._priced(prices, slack)
        paths = list(self._paths(cost))
        if len(paths) * cost.size * (self.largest + 1) > _MOST_LISTING_WORK:
            return None
        found, limit = [], np.inf
        for path in paths:
            control.check()
            tiles, own_limit = path.within(offset, slack, most)
            found.append(tiles)
            limit = min(limit, own_limit)
        return np.unique(np.concatenate(found), axis=0), limit

    @property
    def _even_cost(self) -> float:
        """Return a cost that no size exceeds when it is spread evenly over the rows."""
        return float(self.row_cost.max(axis=1).sum() + 2 * self.rung_cost.max())

    def _priced(self, prices: Floats, slack: float) -> Floats:
        """Return the priced row costs, for the widths that a tile within `slack` of the best has.

        Some row has at most the mean, so a much wider one pays for many rungs.
        """
        widest, rung = float(self.largest), self.rung_cost[:-1].min()
        if rung:
            budget = self._even_cost + np.ptp(prices) * self.largest + slack
            widest = min(widest, self.largest / self.rows + 1 + budget / rung)
        cost = self.row_cost[:, : int(widest) + 1]
        return cost - prices[:, None] * np.arange(cost.shape[1])

    def _paths(self, cost: Floats) -> Iterator["_Path"]:
        if not self._wraps:
            yield _Path(cost, self.rung_cost, self.largest)
            return
        # A tile either takes from every row, or leaves some row empty and is a path round from it.
        everywhere = cost.copy()
        everywhere[:, 0] = np.inf
        yield _Path(everywhere, self.rung_cost, self.largest)
        for empty in range(self.rows):
            turned, rungs = np.roll(cost, -empty, axis=0), np.roll(self.rung_cost, -empty)
            turned[0, 1:] = np.inf
            turned[-1] += rungs[-1] * np.arange(cost.shape[1])
            yield _Path(turned, rungs, self.largest, empty)


@dataclass(frozen=True, eq=False)
class _Path:
    """The rows in a line that starts at row `first`, for dynamic programming along it."""

    cost: Floats
    rungs: Floats
    largest: int
    first: int = 0

    def _tables(self) -> Iterator[Floats]:
        """Yield for each row the least cost of `total` units so far, k of them here: [k, total]."""
        width, sizes = self.cost.shape[1], self.largest + 1
        before = np.full((width, sizes), np.inf)
        before[:, 0] = 0
        for row_cost, rung in zip(self.cost, self.rungs, strict=True):
            # Laying the rows out one cell narrower shifts row k right by k.
            padded = np.full((width, sizes + width), np.inf)
            np.add(before, row_cost[:, None], out=padded[:, :sizes])
            table = padded.ravel()[: padded.size - width].reshape(width, -1)[:, :sizes]
            yield table
            ramp = rung * np.arange(width)[:, None]
            before = np.minimum(
                np.minimum.accumulate(table - ramp) + ramp,
                np.minimum.accumulate((table + ramp)[::-1])[::-1] - ramp,
            )

    def _steps(self, row: int, tiles: Ints) -> Floats:
        """Return the cost of the rungs to the next row, by this row's width and by tile."""
        rung = self.rungs[row] if row + 1 < len(self.cost) else 0.0
        next_row = tiles[:, (row + 1) % len(self.cost)]
        steps: Floats = rung * abs(np.arange(self.cost.shape[1])[:, None] - next_row)
        return steps

    def cheapest(self, shapes: bool) -> tuple[Floats, Ints]:
        tables = deque(self._tables(), maxlen=None if shapes else 1)
        sizes = np.arange(self.largest + 1)
        tiles = np.zeros((len(sizes), len(self.cost)), dtype=np.int64)
        for row in reversed(range(len(self.cost)) if shapes else ()):
            tiles[:, row] = (tables[row][:, sizes] + self._steps(row, tiles)).argmin(axis=0)
            sizes = np.maximum(sizes - tiles[:, row], 0)
        return tables[-1].min(axis=0), np.roll(tiles, self.first, axis=1)

    def within(self, offset: Floats, slack: float, most: int) -> tuple[Ints, float]:
        """Grow tiles from the last row back. The tables give each one's best completion."""
        tables = list(self._tables())
        totals = offset + tables[-1].min(axis=0)
        limit = float(totals.min()) + slack
        left = np.flatnonzero(totals < limit)
        spent, tiles = offset[left], np.zeros((len(left), len(self.cost)), dtype=np.int64)
        for row in reversed(range(len(self.cost))):
            so_far = spent + self._steps(row, tiles)
            totals = so_far + tables[row][:, left]
            width, tile = np.nonzero(totals < limit)
            if len(tile) > most:
                order = np.argsort(totals[width, tile], kind="stable")
                limit = float(totals[width, tile][order[most]])
                width, tile = width[order[:most]], tile[order[:most]]
            spent, left = so_far[width, tile] + self.cost[row, width], left[tile] - width
            tiles = tiles[tile]
            tiles[:, row] = width
        return np.roll(tiles, self.first, axis=1), limit


def best_prices(tiles: Tiles, capacities: Ints, control: SearchControl) -> Floats | None:
    """Find row prices by the linear program that covers each row with one tile per group.

    Any prices give a valid bound, so the program's own accuracy does not matter.
    """
    rounds = min(_MOST_PRICINGS, _PRICING_WORK // tiles.work)
    scale = max(float(tiles.row_cost.max()), float(tiles.rung_cost.max()))
    if rounds < 5 or not scale:
        return None
    from placer.solve.exact.covering import Covering

    columns = tiles.columns
    program = Covering(tiles.rows, columns, np.minimum(capacities, tiles.largest))
    prices, best = np.zeros(tiles.rows), (-np.inf, np.zeros(tiles.rows))
    for _ in range(rounds):
        control.check()
        value, shapes = tiles.cheapest(prices, control, shapes=True)
        bound = prices.sum() * columns + np.minimum.accumulate(value)[program.capacities].sum()
        best = (bound, prices) if bound > best[0] else best
        # A good tile is usually good in other rows too, which saves many rounds.
        shapes = shapes[np.isfinite(value)][1:]
        shapes = np.concatenate([np.roll(shapes, by, axis=1) for by in range(tiles.rows)])
        if not program.add(shapes, tiles.cost_of(shapes) / scale):
            break
        objective, duals = program.solve()
        if objective * scale <= best[0] * (1 + 1e-9):
            break
        prices = duals * scale
    return best[1]
