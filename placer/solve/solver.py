"""Runs the searches in the background, and keeps the best placement and bound so far."""

import itertools
import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

from placer.fabric.placement import Placement
from placer.progress import Progress, listening
from placer.solve.bounds.certificate import bound_for, rings_reroute
from placer.solve.candidates import Candidate, Judge, Leaders, fingerprint
from placer.solve.control import Budget, StoppedError
from placer.solve.problem import weightings
from placer.solve.problem.fitting import is_loosest, loosest_sites
from placer.solve.problem.host_pool import Site
from placer.solve.problem.link_strain import quiet_sites
from placer.solve.search.schedule import TOLERANCE, Search
from placer.solve.search.time_search import TimeSearch, is_uncontended

_THREADS = 2
# Gaps that the default effort does not try hard to close.
_SMALL_GAP = {"bytes": 0.005, "time": 0.02}
_STAGES_KEPT = 16
_MOST_ISLANDS_SEARCHED = 4


@dataclass(frozen=True)
class Standing:
    """Where the search stands. It is replaced whole, so another thread can read it at any time."""

    leaders: Leaders
    bound: float = 0
    # Each stage, with the fewest tier bytes and the seconds at its end.
    stages: tuple[tuple[str, int, float], ...] = ()

    @property
    def is_optimal(self) -> bool:
        return self.leaders.fewest_bytes.tier_bytes <= self.bound * (1 + TOLERANCE) + 0.5


class Solver:
    def __init__(
        self, sites: list[Site], judge: Judge, leaders: Leaders, progress: Progress
    ) -> None:
        self.sites, self.judge, self.progress = sites, judge, progress
        self.budget = Budget(judge.seed)
        self.standing = Standing(leaders)
        self._seen: dict[bytes, Candidate] = {}

    def run(self, started: float, time_limit: float | None) -> tuple[Standing, str]:
        """The last standing, and what ended the search: "effort", "time-limit" or "interrupt"."""
        self._started = started
        done: Future[None] = Future()
        deadline = math.inf if time_limit is None else started + time_limit
        if time.monotonic() >= deadline:
            return self.standing, "time-limit"
        try:
            threading.Thread(target=self._work, args=(done, time_limit is not None)).start()
            # Short waits let Ctrl-C through on every platform.
            while not done.done() and (left := deadline - time.monotonic()) > 0:
                wait([done], timeout=min(left, 0.1))
            if not done.done():
                return self.standing, "time-limit"
            done.result()
            return self.standing, "effort"
        except KeyboardInterrupt:
            return self.standing, "interrupt"
        finally:
            self.budget.stop()

    def _work(self, done: Future[None], endless: bool) -> None:
        try:
            with listening(self._report), ThreadPoolExecutor(_THREADS) as self._pool:
                self._search(endless)
            done.set_result(None)
        except StoppedError:
            done.set_result(None)
        except BaseException as error:
            done.set_exception(error)

    def _search(self, endless: bool) -> None:
        """Always the same sequence, so stopping later can only give a better answer."""
        searches = {
            site: Search(weightings.tier_bytes(site), self.budget, self._pool)
            for site in self.sites
        }
        for site, search in searches.items():
            self._follow(site, search, search.proof())
        bound = self._outer_bound()
        if bound is None:
            bound = min(search.floor for search in searches.values())
        self.standing = replace(self.standing, bound=bound)

        promising = sorted(searches, key=lambda site: searches[site].floor)[:_MOST_ISLANDS_SEARCHED]
        for site in [quiet for whole in promising for quiet in quiet_sites(whole)]:
            promising.append(site)
            searches[site] = Search(weightings.tier_bytes(site), self.budget, self._pool)
            self._follow(site, searches[site], searches[site].proof())
        for site in promising:
            self._follow(site, searches[site], searches[site].host_choice())
        by_time = {
            site: TimeSearch(site, searches[site], self._examine, self.budget, self._pool)
            for site in promising
            if self.judge.objective == "time"
        }
        for search_for_time in by_time.values():
            self._announce(search_for_time.opening())
        small_gap = _SMALL_GAP[self.judge.objective]
        if by_time and not endless and self._is_good_enough(small_gap):
            return
        for lap in itertools.count() if endless else [0]:
            for site in promising:
                search, close = searches[site], 0 if lap else small_gap
                if not (by_time and search.is_within(close / 2)):
                    self._follow(site, search, search.lap(lap, close))
                self._announce(by_time[site].lap(lap) if by_time else iter(()))
            is_solved = self.standing.is_optimal or all(searches[s].is_solved for s in promising)
            if is_solved and all(search.is_done for search in by_time.values()):
                return

    def _is_good_enough(self, small_gap: float) -> bool:
        """No switch slows the fastest placement, and few bytes are left to save."""
        leaders = self.standing.leaders
        return (
            is_uncontended(leaders.chosen.score)
            and not self.sites[0].has_racks
            and self.standing.bound >= (1 - small_gap) * leaders.fewest_bytes.tier_bytes
        )

    def _outer_bound(self) -> float | None:
        """The bound over everything that the hard rules allow, if the searches cover less."""
        workload, site, rules = self.judge.workload, self.sites[0], self.judge.rules
        if is_loosest(workload, site, rules):
            return None
        sites = loosest_sites(workload, site, rules)
        if rings_reroute(workload, site):
            return bound_for(workload, sites, self.budget)
        floors = []
        for loose in sites:
            search = Search(weightings.tier_bytes(loose, break_ties=False), self.budget, self._pool)
            for _ in search.proof():
                self.budget.check()
            floors.append(search.floor)
        return min(floors)

    def _examine(self, origin: str, placement: Placement) -> Candidate:
        """Let a placement challenge the leaders, unless it has done so before."""
        self.budget.check()
        if (key := fingerprint(placement)) not in self._seen:
            self._seen[key] = self.judge.examine(origin, placement)
            leaders = self.judge.leaders([*self.standing.leaders.contenders, self._seen[key]])
            self.standing = replace(self.standing, leaders=leaders)
        return self._seen[key]

    def _follow(self, site: Site, search: Search, stages: Iterator[str]) -> None:
        for stage in stages:
            self._examine(stage, site.in_bins(search.best))
            self._announce(iter([stage]))

    def _announce(self, stages: Iterator[str]) -> None:
        for stage in stages:
            standing, fewest = self.standing, self.standing.leaders.fewest_bytes.tier_bytes
            if len(standing.stages) < _STAGES_KEPT or fewest < standing.stages[-1][1]:
                record = stage, fewest, time.monotonic() - self._started
                self.standing = replace(standing, stages=(*standing.stages, record))
            self._report(f"Searching: {fewest / 1e9:,.0f} tier GB after the {stage} stage")

    def _report(self, message: str) -> None:
        """A long score reports as it goes, so it too ends when the search is stopped."""
        self.budget.check()
        self.progress(message)
