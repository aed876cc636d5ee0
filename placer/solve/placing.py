"""`place`: the one way from a prepared problem to a placement."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from placer.arrays import Bools
from placer.progress import announce, listening
from placer.score.timing.sampling import is_beyond_usual, is_costly
from placer.solve.baselines import koordinator, kueue
from placer.solve.baselines.comparison import Baselines, place_baselines
from placer.solve.baselines.request import SchedulerRequest
from placer.solve.candidates import Candidate, CandidateCache, CandidateScorer
from placer.solve.control import SearchControl
from placer.solve.effort import FEWEST_SAMPLES, Effort, SolveOptions
from placer.solve.preference import BestCandidates, best_candidates, tidiest
from placer.solve.problem import weightings
from placer.solve.problem.fitting import PlacementProblem, first_tries
from placer.solve.problem.host_pool import HostPool
from placer.solve.problem.link_strain import least_strained_pools
from placer.solve.search.schedule import Search
from placer.solve.search.time_search import TimeSearch
from placer.solve.solution import Solution
from placer.solve.solver import Solver


def place(
    problem: PlacementProblem,
    effort: Effort,
    options: SolveOptions,
    started: float | None = None,
    scorer: CandidateScorer | None = None,
) -> Solution:
    """Place a job, with the stages that the effort asks for.

    The time limit counts from `started`, a reading of `time.monotonic()`; by default from now.
    A caller that scores more placements afterwards can share its `scorer`.
    """
    pool = problem.pools[0]
    scorer = scorer or sampled_for(effort, pool, options.scorer(problem.workload, problem.rules))
    tried = CandidateCache(scorer)
    fits = (tried.examine("fit", placement) for placement in first_tries(pool))
    first = next(fit for fit in fits if fit.is_valid)
    if effort.searches:
        return _search(problem, scorer, first, options, started or time.monotonic())
    if effort.tries_schedulers:
        _try_schedulers(pool, tried, options.seed)
    if effort.is_good_enough:
        valid = (each for each in tried if each.is_valid)
        if pool.has_racks or not any(map(effort.is_good_enough, valid)):
            _try_initial_layouts(pool, tried, options.seed)
    return Solution(pick(tried, effort, scorer, pool.fabric.free))


def sampled_for(effort: Effort, pool: HostPool, scorer: CandidateScorer) -> CandidateScorer:
    """Return the scorer with as many ECMP samples as the effort affords for this job."""
    if not effort.connections:
        return scorer
    return scorer.with_samples(effort.connections.samples_for(len(pool.traffic.by_rank.src)))


def pick(
    candidates: Iterable[Candidate], effort: Effort, scorer: CandidateScorer, free: Bools
) -> BestCandidates:
    """Choose among the valid candidates by the effort's rule. `free` is by host and GPU."""
    valid = [each for each in candidates if each.is_valid]
    if len(valid) == 1:  # it needs no score
        return BestCandidates((valid[0],))
    if effort.picks_tidiest:
        return BestCandidates((tidiest(valid, free),))
    return best_candidates(valid, scorer.objective)


def _try_schedulers(pool: HostPool, tried: CandidateCache, seed: int) -> None:
    request = SchedulerRequest(pool, seed)
    for choose in (koordinator.choose, kueue.choose):
        if (places := choose(request.tree, request.needed)) is not None:
            tried.examine("fit", pool.in_order(places))


def _try_initial_layouts(pool: HostPool, tried: CandidateCache, seed: int) -> None:
    """Run only the start of the search for time, on the pool and its least strained parts."""
    control = SearchControl(seed)
    with ThreadPoolExecutor(1) as threads:
        for part in (pool, *least_strained_pools(pool)):
            search = Search(weightings.tier_bytes(part), control, threads)
            search.fill()
            for _ in TimeSearch(part, search, tried.examine, control, threads).initial_layouts():
                pass


def _search(
    problem: PlacementProblem,
    scorer: CandidateScorer,
    first: Candidate,
    options: SolveOptions,
    started: float,
) -> Solution:
    """Place the baselines, and run the solver from the best of them and the first fit."""
    announce("Placing the baselines")
    pool, objective = problem.pools[0], options.objective
    others = place_baselines(
        options.baselines, pool.fabric, pool.slots.sizes, scorer, with_rival=True
    )
    # A scattered job is no plan, however lucky its hashing.
    starts = [first, *(each for name, each in others.candidates.items() if name != "random")]
    if options.time_limit:
        others = _scored_in_time(others, started + options.time_limit)
    # Many --samples are spent only on the placements that may be chosen in the end.
    is_rough = is_beyond_usual(problem.workload, first.placement, scorer.samples)
    rough = scorer.with_samples(None) if is_rough else scorer
    with listening(None) as report:
        best = best_candidates(map(rough.again, starts), objective)
        solution = Solver(problem.pools, rough, best, report).run(started, options.time_limit)
    if is_rough:
        finalists = [*starts, *map(scorer.again, solution.best.contenders)]
        solution = replace(solution, best=best_candidates(finalists, objective))
    return replace(solution, baselines=others)


def _scored_in_time(others: Baselines, deadline: float) -> Baselines:
    """Score the baselines before the search, so that the time limit covers them."""
    found, scorer = dict(others.candidates), others.scorer
    for name, each in found.items():
        is_late = time.monotonic() > deadline
        # `random` costs most to score, and nothing rests on it.
        if name == "random" and is_late and is_costly(scorer.workload, each.placement):
            found[name] = scorer.with_samples(FEWEST_SAMPLES).again(each)
        _ = found[name].score
    return others._replace(candidates=found)
