"""Runs the searches in the background, and keeps the best placement and bound so far."""

import itertools
import logging
import math
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace

from placer.fabric.placement import Placement
from placer.progress import Progress, listening
from placer.solve.bounds.certificate import (
    bound_for,
    irregular_bound_around,
    is_loosest,
    loosest_pools,
    rings_reroute,
)
from placer.solve.candidates import Candidate, CandidateCache, CandidateScorer
from placer.solve.control import SearchControl, StoppedError
from placer.solve.preference import BestCandidates, best_candidates
from placer.solve.problem import weightings
from placer.solve.problem.host_pool import HostPool
from placer.solve.problem.link_strain import least_strained_pools
from placer.solve.search.schedule import Search
from placer.solve.search.time_search import TimeSearch, is_uncontended
from placer.solve.solution import Solution

_log = logging.getLogger(__name__)

_THREADS = 2
# Gaps that the default effort does not try hard to close.
_SMALL_GAP = {"bytes": 0.005, "time": 0.02}
_STAGES_KEPT = 16
_MOST_ISLANDS_SEARCHED = 4


class Solver:
    def __init__(
        self,
        pools: list[HostPool],
        scorer: CandidateScorer,
        best: BestCandidates,
        progress: Progress,
    ) -> None:
        self.pools, self.scorer, self.progress = pools, scorer, progress
        self.control = SearchControl(scorer.seed)
        self.solution = Solution(best)
        self._tried = CandidateCache(scorer)

    def run(self, started: float, time_limit: float | None) -> Solution:
        """Search until the effort is spent, the time is up, or the user presses Ctrl-C."""
        self._started = started
        deadline = math.inf if time_limit is None else started + time_limit
        if time.monotonic() >= deadline:
            return replace(self.solution, ended_by="time-limit")
        worker = ThreadPoolExecutor(1)
        try:
            done = worker.submit(self._work, endless=time_limit is not None)
            # Short waits let Ctrl-C through on every platform.
            while not done.done() and (left := deadline - time.monotonic()) > 0:
                wait([done], timeout=min(left, 0.1))
            if not done.done():
                return replace(self.solution, ended_by="time-limit")
            done.result()
            return self.solution
        except KeyboardInterrupt:
            return replace(self.solution, ended_by="interrupt")
        finally:
            self.control.stop()
            worker.shutdown(wait=False)

    def _work(self, endless: bool) -> None:
        self._threads = ThreadPoolExecutor(_THREADS)
        with suppress(StoppedError), listening(self._report), self._threads:
            self._search(endless)

    def _search(self, endless: bool) -> None:
        """Run the stages in a fixed order, so that stopping later never gives a worse answer."""
        searches = {pool: self._start_search(pool) for pool in self.pools}
        bound = self._outer_bound()
        if bound is None:
            bound = min(search.proved_bound for search in searches.values())
        self.solution = replace(self.solution, bound=bound)

        by_bound = sorted(searches, key=lambda pool: searches[pool].proved_bound)
        promising = by_bound[:_MOST_ISLANDS_SEARCHED]
        for pool in [quiet for whole in promising for quiet in least_strained_pools(whole)]:
            promising.append(pool)
            searches[pool] = self._start_search(pool)
        for pool in promising:
            self._follow(pool, searches[pool], searches[pool].host_choice())
        by_time = {
            pool: TimeSearch(pool, searches[pool], self._examine, self.control, self._threads)
            for pool in promising
            if self.scorer.objective == "time"
        }
        for search_for_time in by_time.values():
            self._announce(search_for_time.initial_layouts())
        small_gap = _SMALL_GAP[self.scorer.objective]
        if by_time and not endless and self._is_good_enough(small_gap):
            return
        for round_number in itertools.count() if endless else [0]:
            for pool in promising:
                search, close = searches[pool], 0 if round_number else small_gap
                if not (by_time and search.is_within(close / 2)):
                    self._follow(pool, search, search.run_round(round_number, close))
                if by_time:
                    self._announce(by_time[pool].run_round(round_number))
            is_solved = self.solution.is_optimal or all(searches[s].is_solved for s in promising)
            if not (round_number or is_solved or searches[promising[0]].grid.is_regular):
                self._tighten_bound()
            if is_solved and all(search.is_done for search in by_time.values()):
                return

    def _start_search(self, pool: HostPool) -> Search:
        search = Search(weightings.tier_bytes(pool), self.control, self._threads)
        self._follow(pool, search, search.fill_and_bound())
        return search

    def _is_good_enough(self, small_gap: float) -> bool:
        """Say whether no switch slows the chosen placement and few bytes are left to save."""
        best = self.solution.best
        return (
            is_uncontended(best.chosen.score)
            and not self.pools[0].has_racks
            and self.solution.bound >= (1 - small_gap) * best.leanest.tier_bytes
        )

    def _outer_bound(self) -> float | None:
        """Bound all that the hard rules allow; None if the searched pools already cover that."""
        workload, pool, rules = self.scorer.workload, self.pools[0], self.scorer.rules
        if is_loosest(workload, pool, rules):
            return None
        pools = loosest_pools(workload, pool, rules)
        if rings_reroute(workload, pool):
            return bound_for(workload, pools, self.control)
        bounds = []
        for loose in pools:
            problem = weightings.tier_bytes(loose, break_ties=False)
            search = Search(problem, self.control, self._threads)
            for _ in search.fill_and_bound():
                self.control.check()
            bounds.append(search.proved_bound)
        return min(bounds)

    def _tighten_bound(self) -> None:
        workload, rules = self.scorer.workload, self.scorer.rules
        bound = irregular_bound_around(workload, self.pools[0], rules, self.control)
        self.solution = replace(self.solution, bound=max(self.solution.bound, bound))
        self._announce(["spreading bound"])

    def _examine(self, origin: str, placement: Placement) -> Candidate:
        """Examine a placement, and keep it if it could be chosen."""
        self.control.check()
        candidate = self._tried.examine(origin, placement)
        best = best_candidates([*self.solution.best.contenders, candidate], self.scorer.objective)
        self.solution = replace(self.solution, best=best)
        return candidate

    def _follow(self, pool: HostPool, search: Search, stages: Iterator[str]) -> None:
        for stage in stages:
            self._examine(stage, pool.in_bins(search.best))
            self._announce([stage])

    def _announce(self, stages: Iterable[str]) -> None:
        for stage in stages:
            solution, fewest = self.solution, self.solution.best.leanest.tier_bytes
            if len(solution.stages) < _STAGES_KEPT or fewest < solution.stages[-1][1]:
                record = stage, fewest, time.monotonic() - self._started
                self.solution = replace(solution, stages=(*solution.stages, record))
            _log.debug("%s ended with %d tier bytes", stage, fewest)
            self._report(f"Searching: {fewest / 1e9:,.0f} tier GB after the {stage} stage")

    def _report(self, message: str) -> None:
        """Pass on a progress message. Checking for a stop here also ends a long score."""
        self.control.check()
        self.progress(message)
