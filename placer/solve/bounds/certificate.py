"""A lower bound that holds on any of some sites."""

from placer.solve.bounds.bound import lower_bound
from placer.solve.control import Budget
from placer.solve.problem import weightings
from placer.solve.problem.grid import find_grid
from placer.solve.problem.host_pool import Site
from placer.workload.workload import Workload


def rings_reroute(workload: Workload, site: Site) -> bool:
    """Rings visit each rack once, whatever the order of their members."""
    return bool(workload.collectives) and site.has_racks


def bound_for(workload: Workload, sites: list[Site], budget: Budget) -> float:
    problems = [weightings.tier_bytes(site, break_ties=False) for site in sites]
    reroutes = rings_reroute(workload, sites[0])
    return min(lower_bound(each, find_grid(each), budget, reroutes).value for each in problems)
