"""Finds new bins for the slots that lost their hosts, and for as many others as may move."""

import itertools

import numpy as np

from placer.arrays import Bools, Ints, blocks
from placer.solve.control import SearchControl
from placer.solve.problem.grid import neighbours
from placer.solve.problem.partition import PartitionProblem
from placer.solve.repair.in_place import attraction
from placer.solve.search.overflow import place_the_rest

_WINDOW_UNITS = 16
_BINS_PER_UNIT = 4
_ROOMY_BINS = 3
_MOST_WINDOWS = 12
_WORK = 0.15


def place_lost_slots(problem: PartitionProblem, home: Ints, control: SearchControl) -> Ints:
    """Place the units whose home is -1: greedily, then by CP-SAT, a few at a time."""
    from placer.solve.exact.windows import solve_window

    lost = np.flatnonzero(home < 0)
    assignment = place_the_rest(problem, home.copy())
    for batch in itertools.islice(blocks(len(lost), _WINDOW_UNITS), _MOST_WINDOWS):
        units = lost[batch]
        open_bins = _promising_bins(problem, assignment, units)
        found = solve_window(problem, assignment, units, _WORK, control, open_bins)
        assignment = min(assignment, found, key=problem.cost)
    return assignment


def move_healthy_slots(
    problem: PartitionProblem, home: Ints, start: Ints, most_ranks: int, control: SearchControl
) -> Ints:
    """Also move healthy units near the lost ones, up to this many ranks, where that saves."""
    from placer.solve.exact.windows import MoveLimit, nearest, solve_window

    graph = neighbours(problem.size, problem.a, problem.b, problem.strength)
    assignment = start
    for unit in np.flatnonzero(home < 0)[:_MOST_WINDOWS].tolist():
        units = nearest(graph, [unit], _WINDOW_UNITS)
        moved: Bools = (home >= 0) & (assignment != home)
        moved[units] = False
        limit = MoveLimit(home, most_ranks - int(problem.need[moved].sum()))
        open_bins = _promising_bins(problem, assignment, units[home[units] < 0])
        open_bins = np.union1d(open_bins, home[units][home[units] >= 0])
        found = solve_window(problem, assignment, units, _WORK, control, open_bins, limit)
        assignment = min(assignment, found, key=problem.cost)
    return assignment


def _promising_bins(problem: PartitionProblem, assignment: Ints, units: Ints) -> Ints:
    """Return bins with room near each unit's neighbours, and a few where many could gather."""
    bins, without = problem.bins, assignment.copy()
    without[units] = -1
    left = bins.capacity - np.bincount(without[without >= 0], minlength=len(bins.max_ranks))
    open_bins = np.flatnonzero((left > 0) & (bins.max_ranks >= problem.need[units].min()))
    saved = attraction(problem, without, units, open_bins)
    roomiest_first = np.argsort(-left[open_bins], kind="stable")
    near = np.argsort(-saved[:, roomiest_first], axis=1, kind="stable")[:, :_BINS_PER_UNIT]
    return np.union1d(open_bins[roomiest_first[near]], open_bins[roomiest_first[:_ROOMY_BINS]])
