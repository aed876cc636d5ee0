"""Bounds every placement that the hard rules allow, also those outside the searched pools."""

from dataclasses import replace

import numpy as np

from placer.arrays import Ints, relabel
from placer.fabric.graph import Fabric
from placer.fabric.grouping import joined_groups
from placer.fabric.state.damage import has_failures
from placer.solve.bounds.bound import lower_bound
from placer.solve.control import SearchControl
from placer.solve.irregular.bound import irregular_bound
from placer.solve.problem import weightings
from placer.solve.problem.grid import find_grid
from placer.solve.problem.host_pool import HostPool, roomy_islands, unit_traffic
from placer.solve.problem.slots import Rules, Slots, tp_groups
from placer.workload.workload import Workload


def rings_reroute(workload: Workload, pool: HostPool) -> bool:
    """Say whether rings visit each rack once, whatever the order of their members."""
    return bool(workload.collectives) and pool.has_racks


def bound_for(workload: Workload, pools: list[HostPool], control: SearchControl) -> float:
    problems = [weightings.tier_bytes(pool, break_ties=False) for pool in pools]
    reroutes = rings_reroute(workload, pools[0])
    return min(lower_bound(each, find_grid(each), control, reroutes).value for each in problems)


def bound_around(workload: Workload, pool: HostPool, rules: Rules, seed: int) -> float:
    """Bound the tier bytes of every valid placement that has this pool's slots."""
    return bound_for(workload, loosest_pools(workload, pool, rules), SearchControl(seed))


def irregular_bound_around(
    workload: Workload, pool: HostPool, rules: Rules, control: SearchControl
) -> float:
    """Like `bound_around`, but slower, and much tighter for traffic with no grid."""
    if rings_reroute(workload, pool):
        return 0
    return min(
        irregular_bound(weightings.tier_bytes(loose, break_ties=False), control)
        for loose in loosest_pools(workload, pool, rules)
    )


def loosest_pools(workload: Workload, pool: HostPool, rules: Rules) -> list[HostPool]:
    """Return host pools that allow every valid placement of this pool's slots.

    The search leaves out hosts that lack a rail, keeps EP in racks and fixes each rank's rail;
    the hard rules ask for less.
    """
    loose = _loosened(workload, pool, rules)
    traffic = pool.traffic
    if not np.array_equal(loose.unit, pool.slots.unit):
        traffic = unit_traffic(workload, pool.fabric, loose, pool.wanted_rail)
    traffic = replace(traffic, unavoidable=np.zeros_like(traffic.unavoidable))
    groups = _sure_groups(pool.fabric)
    islands = roomy_islands(pool.fabric, loose, groups[-1])
    return [HostPool(pool.fabric, loose, pool.wanted_rail, traffic, *x, groups) for x in islands]


def is_loosest(workload: Workload, pool: HostPool, rules: Rules) -> bool:
    """Say whether the searched pools already allow all that `loosest_pools` would."""
    if has_failures(pool.fabric.switches):
        return False
    strict, loose = (
        [room.tolist() for _, room in roomy_islands(pool.fabric, slots, pool.groups[-1])]
        for slots in (pool.slots, _loosened(workload, pool, rules))
    )
    free = pool.fabric.free.any(axis=1)
    pairs = zip(pool.groups[:, free], _sure_groups(pool.fabric)[:, free], strict=True)
    is_tree = all(np.array_equal(relabel(usual), relabel(sure)) for usual, sure in pairs)
    return strict == loose and is_tree and not pool.has_racks and not pool.traffic.unavoidable.any()


def _sure_groups(fabric: Fabric) -> Ints:
    usable = fabric.nic_up & fabric.free.any(axis=1, keepdims=True)
    return joined_groups(fabric.switches, fabric.nic_leaf, fabric.domain, usable)


def _loosened(workload: Workload, pool: HostPool, rules: Rules) -> Slots:
    fabric, slots = pool.fabric, pool.slots
    unit = tp_groups(workload, slots)
    is_regular = (np.diff(unit) >= 0).all() and len(np.unique(np.bincount(unit, slots.sizes))) == 1
    if rules.allow_tp_across_hosts or not is_regular or len(np.unique(slots.sizes)) > 1:
        unit = np.arange(len(unit))
    return replace(
        slots, unit=unit, max_ranks=np.minimum(fabric.free.sum(axis=1), slots.sizes.max())
    )
