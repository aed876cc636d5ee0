"""Our re-implementation of Slurm's topology/tree: add the nearest leaf until the job fits."""

from collections.abc import Iterator

import numpy as np

from placer.arrays import Bools, Ints
from placer.fabric.placement import Placement
from placer.solve.baselines.request import FreePlaceTree, SchedulerRequest


def slurm_tree(request: SchedulerRequest) -> Iterator[Placement]:
    """Place the job as current Slurm and 22.05 would. Ranks go by leaf, in switch order."""
    tree, needed = request.tree, request.needed
    return request.in_each_order([choose(tree, needed, old) for old in (False, True)])


def choose(tree: FreePlaceTree, needed: int, old: bool = False) -> Ints:
    """Return the places that Slurm allocates. `old` asks for the rules of 22.05."""
    free = [level.copy() for level in tree.free]
    taken, distance = np.zeros_like(free[0]), np.zeros_like(free[0])
    while needed:
        leaf = _scan(tree, free, distance, needed, old)
        taken[leaf] = min(needed, free[0][leaf])
        needed -= int(taken[leaf])
        # 22.05 goes on counting a used leaf's hosts as free in the switches above it.
        for level in range(1 if old else tree.levels):
            free[level][tree.above[level, leaf]] -= taken[leaf]
        distance += (tree.above != tree.above[:, [leaf]]).sum(axis=0)
    return tree.first(taken)


def _scan(tree: FreePlaceTree, free: list[Ints], distance: Ints, needed: int, old: bool) -> int:
    """Find the next leaf by a scan, as Slurm does: its comparison is no order to sort by."""
    waiting = np.flatnonzero(free[0])
    while True:
        best, waiting = int(waiting[0]), waiting[1:]
        waiting = waiting[distance[waiting] <= distance[best]]
        verdict, fits = _compare(tree, free, waiting, best, needed)
        is_nearer = distance[waiting] < distance[best]
        wins = np.where(is_nearer, verdict >= 0 if old else fits, verdict > 0)
        if not wins.any():
            return best
        waiting = waiting[wins.argmax() :]


def _compare(
    tree: FreePlaceTree, free: list[Ints], leaves: Ints, best: int, needed: int
) -> tuple[Ints, Bools]:
    """Compare leaves with `best`: above 0 where better, and whether that side holds the job.

    Both sides climb until one holds the job or they are siblings. If both hold it the tighter is
    better, and otherwise the roomier.
    """
    verdict, fits = np.zeros_like(leaves), np.zeros(len(leaves), dtype=np.bool_)
    # From the top down, so that the lowest level that stops the climb has the last word.
    for level in reversed(range(tree.levels - 1)):
        ours, theirs = free[level][tree.above[level, leaves]], free[level][tree.above[level, best]]
        holds = ours >= needed
        if theirs >= needed:
            verdict, fits = np.where(holds, theirs - ours, -1), holds
        else:
            stops = holds | (tree.above[level + 1, leaves] == tree.above[level + 1, best])
            verdict, fits = np.where(stops, ours - theirs, verdict), np.where(stops, holds, fits)
    return verdict, fits
