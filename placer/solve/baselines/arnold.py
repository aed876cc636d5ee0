"""Our re-implementation of Arnold's integer program (arXiv 2509.15940, section 5.2).

It spreads equal groups of hosts over minipods, and minimises alpha times the minipods used plus
1 - alpha times the most minipods that one group touches. It does not look inside a minipod.
"""

from collections.abc import Iterator

import numpy as np

from placer.arrays import Ints
from placer.fabric.placement import Placement
from placer.solve.baselines.request import FreePlaceTree, SchedulerRequest
from placer.solve.control import SearchControl
from placer.workload.traffic.matrix import KINDS

# The paper's values for its dense model, for its MoE model, and the highest it uses.
_ALPHA_TENTHS = (0, 3, 5)
_MOST_INNER_MINIPODS = 32
_MOST_SHARES = 5000


def arnold(request: SchedulerRequest) -> Iterator[Placement]:
    """Place pipelines, then stages, as the groups under each alpha; none if there is no grid."""
    tree, grid, traffic = request.tree, request.grid, request.pool.traffic
    if grid.rows == 1 and traffic.kind_bytes[KINDS.index("other")].any():
        return
    for level in _minipod_levels(tree):
        for group, member in ((grid.column, grid.row), (grid.row, grid.column)):
            groups, size = int(group.max()) + 1, int(member.max()) + 1
            found = [
                spread(tree.free[level], groups, size, alpha, SearchControl(request.seed))
                for alpha in _ALPHA_TENTHS
            ]
            for pods in {each.tobytes(): each for each in found}.values():
                pod = pods[group, member]
                places = tree.first(np.bincount(pod, minlength=len(tree.free[level])), level)
                for units in request.orders:
                    by_pod = units[np.argsort(pod[units], kind="stable")]
                    yield request.pool.in_order(places, by_pod)


def _minipod_levels(tree: FreePlaceTree) -> list[int]:
    """Return the highest level that divides the places, and lower ones with few domains."""
    levels = {len(free): at for at, free in enumerate(tree.free) if len(free) > 1}
    most = max(_MOST_INNER_MINIPODS, min(levels, default=0))
    return [at for count, at in levels.items() if count <= most] or [0]


def spread(free: Ints, groups: int, size: int, alpha_tenths: int, control: SearchControl) -> Ints:
    """Return the minipod of each member of each group. A group fills its minipods in turn."""
    shares = _roomiest_first(free, groups, size)
    if len(free) > 1 and min(groups, len(free) - 1) * len(free) <= _MOST_SHARES:
        from placer.solve.exact.arnold_model import improve_shares

        shares = improve_shares(shares, free, alpha_tenths, control)
    pods = np.repeat(np.tile(np.arange(len(free)), groups), shares.ravel()).reshape(groups, size)
    return pods[np.lexsort(pods.T[::-1])]


def _roomiest_first(free: Ints, groups: int, size: int) -> Ints:
    """Return a start for the solver: how many hosts each group has in each minipod."""
    order = np.argsort(-free, kind="stable")
    whole = np.repeat(order, free[order] // size * size)
    order = np.argsort(-(free % size), kind="stable")
    pod = np.concatenate([whole, np.repeat(order, free[order] % size)])[: groups * size]
    cell = np.arange(groups * size) // size * len(free) + pod
    return np.bincount(cell, minlength=groups * len(free)).reshape(groups, -1)
