"""Our re-implementation of Arnold's integer program (arXiv 2509.15940, section 5.2).

It spreads equal groups of hosts over minipods, and minimises alpha times the minipods used plus
1 - alpha times the most minipods that one group touches. It does not look inside a minipod.
"""

from collections.abc import Iterator

import numpy as np
from ortools.sat.python import cp_model

from placer.arrays import Ints
from placer.fabric.placement import Placement
from placer.solve.baselines.request import FreePlaceTree, SchedulerRequest
from placer.solve.control import SearchControl
from placer.workload.traffic.matrix import KINDS

# The paper's values for its dense model, for its MoE model, and the highest it uses.
_ALPHA_TENTHS = (0, 3, 5)
_MOST_INNER_MINIPODS = 32
_MOST_SHARES = 5000
_WORK = 0.1


def arnold(request: SchedulerRequest) -> Iterator[Placement]:
    """With pipelines or stages as the groups, under each alpha. Refuses a job with no grid."""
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
    """The highest level that divides the places, and lower ones with few domains."""
    levels = {len(free): at for at, free in enumerate(tree.free) if len(free) > 1}
    most = max(_MOST_INNER_MINIPODS, min(levels, default=0))
    return [at for count, at in levels.items() if count <= most] or [0]


def spread(free: Ints, groups: int, size: int, alpha_tenths: int, control: SearchControl) -> Ints:
    """The minipod of each member of each group. A group fills its minipods one after another."""
    shares = _roomiest_first(free, groups, size)
    if len(free) > 1 and min(groups, len(free) - 1) * len(free) <= _MOST_SHARES:
        shares = _improve(shares, free, alpha_tenths, control)
    pods = np.repeat(np.tile(np.arange(len(free)), groups), shares.ravel()).reshape(groups, size)
    return pods[np.lexsort(pods.T[::-1])]


def _roomiest_first(free: Ints, groups: int, size: int) -> Ints:
    """A start for the solver: how many hosts each group has in each minipod."""
    order = np.argsort(-free, kind="stable")
    whole = np.repeat(order, free[order] // size * size)
    order = np.argsort(-(free % size), kind="stable")
    pod = np.concatenate([whole, np.repeat(order, free[order] % size)])[: groups * size]
    cell = np.arange(groups * size) // size * len(free) + pod
    return np.bincount(cell, minlength=groups * len(free)).reshape(groups, -1)


def _improve(start: Ints, free: Ints, alpha_tenths: int, control: SearchControl) -> Ints:
    """The paper's program, with the groups that are not split merely counted.

    Shifting hosts round a cycle of groups and minipods removes a share and adds none, so some
    optimum has no cycle and splits fewer groups than there are minipods.
    """
    groups, pods, size = len(start), len(free), int(start[0].sum())
    counted = groups - min(groups, pods - 1)
    model = cp_model.CpModel()

    def variable(most: int, hint: int) -> cp_model.IntVar:
        made = model.new_int_var(0, int(most), "")
        model.add_hint(made, int(hint))
        return made

    used = [variable(1, hosts > 0) for hosts in start.sum(axis=0)]
    whole = [variable(free[j] // size, start[:counted, j].sum() // size) for j in range(pods)]
    most = np.minimum(free, size).tolist()
    share = [[variable(most[j], row[j]) for j in range(pods)] for row in start[counted:]]
    widest = variable(pods, np.count_nonzero(start, axis=1).max())
    model.add(sum(whole) == counted)
    for row, hints in zip(share, start[counted:], strict=True):
        touches = [variable(1, hint > 0) for hint in hints]
        model.add(sum(row) == size)
        model.add(sum(touches) <= widest)
        for j in range(pods):
            model.add(row[j] <= most[j] * touches[j])
    for j in range(pods):
        model.add(size * whole[j] + sum(row[j] for row in share) <= int(free[j]) * used[j])
    model.minimize(alpha_tenths * sum(used) + (10 - alpha_tenths) * widest)
    if not (answer := control.solve(model, _WORK, presolve=False)):
        return start
    value = answer[0].value
    unsplit = np.repeat(size * np.eye(pods, dtype=np.int64), [value(x) for x in whole], axis=0)
    return np.vstack([unsplit, [[value(x) for x in row] for row in share]])
