"""A tile is how many units of each row one group takes. This finds the cheapest of each size.

A tile pays for half of each edge that leaves it: in a row, the least that taking so many units
must cut; between neighbouring rows, one rung for each unit that one row has more than the other.
"""

from dataclasses import dataclass

import numpy as np

from placer.arrays import Floats, Ints
from placer.solve.control import SearchControl

# Cells of dynamic programming that one level may spend, on its first pass and on pricing.
_MOST_WORK = 120_000_000
_PRICING_WORK = 30_000_000
_STEP_OVERHEAD = 4000
_MOST_PRICINGS = 60


@dataclass(frozen=True, eq=False)
class Tiles:
    row_cost: Floats  # row, units taken
    rung_cost: Floats  # from each row to the next; the last wraps round to the first
    largest: int

    @property
    def rows(self) -> int:
        return len(self.row_cost)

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
        cost = self.row_cost[:, : self.largest + 1]
        cost = cost - prices[:, None] * np.arange(cost.shape[1])
        if not self._wraps:
            return _along_path(cost, self.rung_cost, self.largest, shapes)
        # A tile either takes from every row, or leaves some row empty and is a path round from it.
        everywhere = cost.copy()
        everywhere[:, 0] = np.inf
        best, tiles = _along_path(everywhere, self.rung_cost, self.largest, shapes)
        for empty in range(self.rows):
            control.check()
            turned, rungs = np.roll(cost, -empty, axis=0), np.roll(self.rung_cost, -empty)
            turned[0, 1:] = np.inf
            turned[-1] += rungs[-1] * np.arange(cost.shape[1])
            value, found = _along_path(turned, rungs, self.largest, shapes)
            tiles[value < best] = np.roll(found, empty, axis=1)[value < best]
            best = np.minimum(best, value)
        return best, tiles


def _along_path(cost: Floats, rungs: Floats, largest: int, shapes: bool) -> tuple[Floats, Ints]:
    """Find each size's cheapest tile by dynamic programming over the rows.

    table[k, total] is the least cost of `total` units so far, k of them in the latest row.
    """
    taken, sizes = np.arange(cost.shape[1]), np.arange(largest + 1)
    before = np.full((len(taken), largest + 1), np.inf)
    before[:, 0] = 0
    tables: list[Floats] = []
    for row_cost, rung in zip(cost, rungs, strict=True):
        # Laying the rows out one cell narrower shifts row k right by k.
        padded = np.full((len(taken), largest + 1 + len(taken)), np.inf)
        np.add(before, row_cost[:, None], out=padded[:, : largest + 1])
        table = padded.ravel()[: padded.size - len(taken)].reshape(len(taken), -1)[:, : largest + 1]
        tables = [*tables, table] if shapes else [table]
        ramp = rung * taken[:, None]
        before = np.minimum(
            np.minimum.accumulate(table - ramp) + ramp,
            np.minimum.accumulate((table + ramp)[::-1])[::-1] - ramp,
        )
    tiles = np.zeros((largest + 1, len(cost)), dtype=np.int64)
    for row in reversed(range(len(cost)) if shapes else ()):
        step = rungs[row] * abs(taken[:, None] - tiles[:, row + 1]) if row + 1 < len(cost) else 0
        tiles[:, row] = (tables[row][:, sizes] + step).argmin(axis=0)
        sizes = np.maximum(sizes - tiles[:, row], 0)
    return tables[-1].min(axis=0), tiles


def best_prices(tiles: Tiles, capacities: Ints, control: SearchControl) -> Floats | None:
    """Find row prices by the linear program that covers each row with one tile per group.

    Any prices give a valid bound, so the program's own accuracy does not matter.
    """
    rounds = min(_MOST_PRICINGS, _PRICING_WORK // tiles.work)
    scale = max(float(tiles.row_cost.max()), float(tiles.rung_cost.max()))
    if rounds < 5 or not scale:
        return None
    from placer.solve.exact.covering import Covering

    columns = tiles.row_cost.shape[1] - 1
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
