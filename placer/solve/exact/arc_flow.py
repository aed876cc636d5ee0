"""CP-SAT chooses which groups a curve uses, in what order, and how much of each.

Every possible run is an arc from its start to its end, and a cut is a path. The cutter's prices
show which arcs can be in a better path, so the model stays small on any size of job.
"""

from collections import defaultdict

import numpy as np
from ortools.sat.python import cp_model

from placer.arrays import Floats, Ints
from placer.solve.control import SearchControl
from placer.solve.exact import cp_sat
from placer.solve.search.cutting import Cutter, Runs

_PRECISION = 10_000


def choose_runs(cutter: Cutter, most_arcs: int, work: float, control: SearchControl) -> None:
    """Offer the cutter the best path that CP-SAT finds."""
    if cutter.best - cutter.bound <= 1e-9 * abs(cutter.best):
        return
    start, length, kind, regret = _promising_arcs(cutter, most_arcs)
    model = cp_model.CpModel()
    chosen = [model.new_bool_var("") for _ in start]
    _form_a_path(model, chosen, start, length, cutter.size)
    _respect_counts(model, chosen, kind, cutter)
    # Regrets are small numbers, and differ from true costs only by the prices and a constant.
    scale = _PRECISION / (cutter.best - cutter.bound)
    costs = np.rint((regret - cutter.prices[kind]) * scale).astype(np.int64)
    model.minimize(cp_model.LinearExpr.weighted_sum(chosen, costs.tolist()))
    known = set(zip(*_as_arcs(cutter, cutter.best_runs), strict=True))
    for variable, arc in zip(chosen, zip(start, length, kind, strict=True), strict=True):
        model.add_hint(variable, arc in known)
    if (answer := cp_sat.solve("cut", model, work, control, presolve=False)).is_found:
        taken = [arc for arc, flag in enumerate(chosen) if answer.solver.boolean_value(flag)]
        cutter.offer(_with_classes(cutter, length[taken], kind[taken]))


def _as_arcs(cutter: Cutter, runs: Runs) -> tuple[Ints, Ints, Ints]:
    length, kind = np.array(runs).T
    if cutter.classes.inner is None:
        kind = np.searchsorted(cutter.longest, length)
    return np.cumsum(length) - length, length, kind


def _promising_arcs(cutter: Cutter, most: int) -> tuple[Ints, Ints, Ints, Floats]:
    """Return the arcs of the known path and of the cheapest priced paths, with reduced costs."""
    lengths = np.arange(1, cutter.cost.shape[1])
    if cutter.classes.inner is None:
        length, kind = lengths, np.searchsorted(cutter.longest, lengths)
    else:
        fits = (lengths <= cutter.longest[:, None]) & np.isfinite(cutter.inner[:, 1:])
        kind, at = np.nonzero(fits)
        length = lengths[at]
    priced = cutter.cost[:, length] + cutter.inner[kind, length] + cutter.prices[kind]
    to_end = np.full(cutter.size + len(lengths) + 1, np.inf)
    to_end[cutter.size] = 0
    for position in reversed(range(cutter.size)):
        to_end[position] = (priced[position] + to_end[position + length]).min()
    from_start = cutter.shortest_path(cutter.prices, limited=False)[0]
    onward = priced + to_end[np.arange(cutter.size)[:, None] + length]
    excess = from_start[:-1, None] + onward - to_end[0]
    option = {pair: at for at, pair in enumerate(zip(length, kind, strict=True))}
    for known_start, *pair in zip(*_as_arcs(cutter, cutter.best_runs), strict=True):
        excess[known_start, option[tuple(pair)]] = -np.inf
    flat = np.argsort(excess.ravel(), kind="stable")[: most + len(cutter.best_runs)]
    could_improve = excess.ravel()[flat] < cutter.best - cutter.bound
    start, at = np.divmod(np.sort(flat[could_improve]), len(kind))
    return start, length[at], kind[at], onward[start, at] - to_end[start]


def _form_a_path(
    model: cp_model.CpModel, chosen: list[cp_model.IntVar], start: Ints, length: Ints, size: int
) -> None:
    """Require that as many chosen arcs leave a position as enter it, and one leaves the first."""
    leaving, entering = defaultdict(list), defaultdict(list)
    for variable, first, end in zip(chosen, start.tolist(), (start + length).tolist(), strict=True):
        leaving[first].append(variable)
        entering[end].append(variable)
    total = cp_model.LinearExpr.sum
    for position in sorted({*leaving, *entering} - {size}):
        model.add(total(leaving[position]) == total(entering[position]) + (position == 0))


def _respect_counts(
    model: cp_model.CpModel, chosen: list[cp_model.IntVar], kind: Ints, cutter: Cutter
) -> None:
    """Use no class more often than it has groups. At the lowest level larger ones stand in."""
    count, nested = cutter.classes.count, cutter.classes.inner is None
    for c in range(len(count)):
        arcs = np.flatnonzero(kind >= c if nested else kind == c)
        limit = count[c:].sum() if nested else count[c]
        model.add(cp_model.LinearExpr.sum([chosen[arc] for arc in arcs]) <= int(limit))


def _with_classes(cutter: Cutter, length: Ints, kind: Ints) -> Runs:
    left, kind = cutter.classes.count, kind.copy()
    for run in np.argsort(-length, kind="stable"):
        kind[run] += np.flatnonzero(left[kind[run] :])[0]
        left[kind[run]] -= 1
    return list(zip(length.tolist(), kind.tolist(), strict=True))
