"""The start of the search for time, alone: for callers that place many jobs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from placer.fabric.placement import Placement
from placer.solve.candidates import Candidate
from placer.solve.control import Budget
from placer.solve.problem import weightings
from placer.solve.problem.host_pool import Site
from placer.solve.problem.link_strain import quiet_sites
from placer.solve.search.schedule import Search
from placer.solve.search.time_search import TimeSearch


def examine_openings(
    site: Site, examine: Callable[[str, Placement], Candidate], budget: Budget
) -> None:
    """Gives `examine` the opening layouts of the site and of its quiet parts."""
    with ThreadPoolExecutor(1) as pool:
        for part in (site, *quiet_sites(site)):
            search = Search(weightings.tier_bytes(part), budget, pool)
            search.fill()
            for _ in TimeSearch(part, search, examine, budget, pool).opening():
                pass
