"""The start of the search for time, alone: for callers that place many jobs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from placer.fabric.placement import Placement
from placer.solve.candidates import Candidate
from placer.solve.control import SearchControl
from placer.solve.problem import weightings
from placer.solve.problem.host_pool import HostPool
from placer.solve.problem.link_strain import least_strained_pools
from placer.solve.search.schedule import Search
from placer.solve.search.time_search import TimeSearch


def examine_initial_layouts(
    pool: HostPool, examine: Callable[[str, Placement], Candidate], control: SearchControl
) -> None:
    """Give `examine` the initial layouts of the host pool and of its least strained parts."""
    with ThreadPoolExecutor(1) as threads:
        for part in (pool, *least_strained_pools(pool)):
            search = Search(weightings.tier_bytes(part), control, threads)
            search.fill()
            for _ in TimeSearch(part, search, examine, control, threads).initial_layouts():
                pass
