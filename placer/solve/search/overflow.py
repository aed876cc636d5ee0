"""Sets aside the small units that only small hosts have room for, and places them last."""

import numpy as np

from placer.arrays import Ints
from placer.solve.problem.partition import PartitionProblem
from placer.solve.search.curves import Region


def units_that_fit(problem: PartitionProblem) -> Region:
    """Return all units as a region, less the smallest if the full-size bins are too few."""
    fitting = np.argsort(-problem.need, kind="stable")[: problem.full_capacity.sum()]
    everything = Region(np.arange(problem.size), problem.a, problem.b, problem.weights)
    is_left_out = np.isin(everything.units, fitting, invert=True)
    _, region = next(everything.parts(is_left_out.astype(int)))
    return region


def in_bins(problem: PartitionProblem, lowest: Ints) -> Ints:
    """Turn each unit's group at level 0 into a bin, and place the units whose group is -1."""
    groups, full = problem.bins.group[0], np.flatnonzero(problem.full_capacity)
    bin_of_group = np.full(groups.max() + 2, -1)
    bin_of_group[groups[full]] = full
    return place_the_rest(problem, bin_of_group[lowest])


def place_the_rest(problem: PartitionProblem, assignment: Ints) -> Ints:
    """Give each unit still at -1, largest first, the bin where it costs least."""
    bins, rest = problem.bins, np.flatnonzero(assignment < 0)
    left = bins.capacity - np.bincount(assignment[assignment >= 0], minlength=len(bins.max_ranks))
    for unit in rest[np.argsort(-problem.need[rest], kind="stable")]:
        edges = np.flatnonzero((problem.a == unit) | (problem.b == unit))
        others = assignment[problem.a[edges] + problem.b[edges] - unit]
        saved = np.zeros(len(left))
        for labels, weights in zip(bins.group, problem.weights, strict=True):
            near = labels[others[others >= 0]]
            saved += np.bincount(near, weights[edges[others >= 0]], labels.max() + 1)[labels]
        fits = (left > 0) & (bins.max_ranks >= problem.need[unit])
        assignment[unit] = np.where(fits, saved, -1).argmax()
        left[assignment[unit]] -= 1
    return assignment
