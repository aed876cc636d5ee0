"""CP-SAT chooses which groups of hosts a region uses, and how many hosts of each.

A curve has a grain, such as the height of its band or an EP group, and runs of whole grains cut
less. So it often pays to leave a few hosts of a group unused. The model counts runs of each
length and ignores where they lie, which keeps it small at any size.
"""

from collections import Counter

import numpy as np
from ortools.sat.python import cp_model

from placer.arrays import Floats
from placer.solve.control import SearchControl
from placer.solve.exact import cp_sat
from placer.solve.search.cutting import Cutter, Runs

_WORK = 0.02
_LENGTHS_PER_CLASS = 24
_PRECISION = 10**5


def choose_hosts(cutter: Cutter, control: SearchControl) -> None:
    """Offer the cutter the best choice that CP-SAT finds."""
    typical, grain = _typical_costs(cutter)
    count = cutter.classes.count
    model = cp_model.CpModel()
    runs = {
        (length, c): model.new_int_var(0, int(count[c]), "")
        for c in range(len(count))
        for length in _lengths(cutter, c, grain)
    }
    for c, groups in enumerate(count.tolist()):
        model.add(sum(number for (_, kind), number in runs.items() if kind == c) <= groups)
    model.add(sum(length * number for (length, _), number in runs.items()) == cutter.size)
    costs = np.array([typical[length] + cutter.inner[c, length] for length, c in runs])
    scaled = np.rint(costs * _PRECISION / max(abs(costs).max(initial=0), 1e-300)).astype(np.int64)
    model.minimize(cp_model.LinearExpr.weighted_sum(list(runs.values()), scaled.tolist()))
    if (answer := cp_sat.solve("host choice", model, _WORK, control, presolve=False)).is_found:
        chosen = Counter({run: answer.solver.value(number) for run, number in runs.items()})
        cutter.offer(_in_order(cutter, +chosen, typical))


def _typical_costs(cutter: Cutter) -> tuple[Floats, int]:
    """Return the mean cost of a run of each length, and the grain that whole runs start on."""
    cost, longest = cutter.cost, cutter.cost.shape[1] - 1
    inside = np.arange(cutter.size)[:, None] + np.arange(longest + 1) <= cutter.size

    def mean(grain: int) -> Floats:
        runs: Floats = inside[::grain].sum(axis=0).clip(min=1)
        total: Floats = (cost[::grain] * inside[::grain]).sum(axis=0)
        return total / runs

    anywhere = mean(1)
    # Cheap cuts show as dips in the cost of the runs from the curve's start.
    first = cost[0]
    dips = np.flatnonzero((first[1:-1] < first[2:]) & (first[1:-1] <= first[:-2])) + 1
    best, grain = anywhere, 1
    for size in {*dips[:3].tolist(), *np.diff(dips)[:3].tolist()}:
        aligned = np.where(np.arange(longest + 1) % size, anywhere, mean(size))
        if (aligned - anywhere)[size::size].mean() < (best - anywhere)[grain::grain].mean():
            best, grain = aligned, size
    return best, grain


def _lengths(cutter: Cutter, c: int, grain: int) -> list[int]:
    """List run lengths to try: whole grains, nearly full groups, and a plain fill's rest."""
    longest = int(cutter.longest[c])
    rest = cutter.filled()[-1][0]
    whole = range(longest // grain * grain, 0, -grain)
    lengths = {*whole[:_LENGTHS_PER_CLASS], *range(longest, max(longest - 4, 0), -1), rest}
    return [n for n in sorted(lengths) if 0 < n <= longest and np.isfinite(cutter.inner[c, n])]


def _in_order(cutter: Cutter, chosen: Counter[tuple[int, int]], typical: Floats) -> Runs:
    """Order the chosen runs along the curve, laying at each point the one that suits it best."""
    runs: Runs = []
    position = 0
    while chosen:
        here = cutter.cost[position] - typical
        runs.append(
            min(chosen, key=lambda run: (round(here[run[0]] / (typical[1] or 1), 1), -run[0]))
        )
        position += runs[-1][0]
        chosen -= Counter(runs[-1:])
    return runs
