"""A lower bound that holds on any of some sites."""

from placer.solve.bounds.bound import lower_bound
from placer.solve.bounds.loosest import loosest_pools
from placer.solve.control import SearchControl
from placer.solve.problem import weightings
from placer.solve.problem.grid import find_grid
from placer.solve.problem.host_pool import HostPool
from placer.solve.problem.slots import Rules
from placer.workload.workload import Workload


def rings_reroute(workload: Workload, pool: HostPool) -> bool:
    """Rings visit each rack once, whatever the order of their members."""
    return bool(workload.collectives) and pool.has_racks


def bound_for(workload: Workload, pools: list[HostPool], control: SearchControl) -> float:
    problems = [weightings.tier_bytes(pool, break_ties=False) for pool in pools]
    reroutes = rings_reroute(workload, pools[0])
    return min(lower_bound(each, find_grid(each), control, reroutes).value for each in problems)


def bound_around(workload: Workload, pool: HostPool, rules: Rules, seed: int) -> float:
    """Bound the tier bytes of every valid placement that has this pool's slots."""
    return bound_for(workload, loosest_pools(workload, pool, rules), SearchControl(seed))
