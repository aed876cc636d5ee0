"""Orders hosts that are already granted, for launchers that can move nothing but whole hosts."""

import math
from collections.abc import Iterator

import numpy as np

from placer.arrays import Ints
from placer.fabric.placement import in_gpu_order
from placer.solve.baselines.comparison import Baselines
from placer.solve.baselines.request import host_domains
from placer.solve.baselines.rival import LAUNCHER_ORDER
from placer.solve.candidates import Candidate
from placer.solve.effort import LAUNCH, SolveOptions
from placer.solve.placing import place, sampled_for
from placer.solve.preference import BestCandidates, fastest, fewest_bytes
from placer.solve.problem.fitting import PlacementProblem
from placer.solve.solution import Solution
from placer.workload.parallelism import Parallelism

_PINNED_ORDERS_SCORED = 2


def order_whole_hosts(
    problem: PlacementProblem, given: Ints, options: SolveOptions, keeps_first: bool
) -> Solution:
    """Choose the plan's order of the `given` hosts, unless theirs is predicted to be faster.

    Every host keeps its GPUs in the usual order. With `keeps_first`, rank 0 stays on its host.
    """
    workload, pool = problem.workload, problem.pools[0]
    ranks_per_host = workload.ranks // len(given)
    scorer = sampled_for(LAUNCH, pool, options.scorer(workload, problem.rules))

    def examine(origin: str, hosts: Ints) -> Candidate:
        return scorer.examine(origin, in_gpu_order(pool.fabric, np.repeat(hosts, ranks_per_host)))

    planned = place(problem, LAUNCH, options, scorer=scorer).chosen.placement.host[::ranks_per_host]
    orders = [planned]
    if keeps_first and planned[0] != given[0]:
        mirrors = _mirror_images(planned, given[0], workload.parallelism, ranks_per_host)
        groups = host_domains(pool.fabric)
        orders = [x for mirror in mirrors for x in _starting_with(given[0], mirror, groups)]
    distinct = {order.tobytes(): order for order in orders}.values()
    leanest = sorted((examine("order", order) for order in distinct), key=fewest_bytes)
    rival = examine(LAUNCHER_ORDER, given)
    chosen = min([rival, *leanest[:_PINNED_ORDERS_SCORED]], key=lambda x: (x.stops_job, fastest(x)))
    baselines = Baselines([pool], scorer, {LAUNCHER_ORDER: rival}, [])
    return Solution(BestCandidates((chosen,)), baselines=baselines)


def _mirror_images(
    order: Ints, first: int, degrees: Parallelism | None, ranks_per_host: int
) -> list[Ints]:
    """Return orders that cost about the same, in some of which `first` is nearer the front."""
    if not degrees:
        return [order, order[::-1]]
    # A ring of replicas may start anywhere, and a pipeline may run the other way round.
    block = math.lcm(degrees.stride("dp"), degrees.etp * degrees.ep, ranks_per_host)
    ring = degrees.stride("dp") * degrees.dp
    if ring % block:
        return [order, order[::-1]]
    grid = order.reshape(-1, ring // block, block // ranks_per_host)
    stage, replica, _ = np.argwhere(grid == first)[0]
    grid = np.roll(grid, -replica, axis=1)
    return [order, grid.ravel(), grid[::-1].ravel(), np.roll(grid, -stage, axis=0).ravel()]


def _starting_with(first: int, order: Ints, groups: Ints) -> Iterator[Ints]:
    """Bring a host to the front by trading places: alone, with its leaf group, with its pod, ...

    A trade between two groups of one size costs nothing.
    """
    levels = [np.arange(groups.shape[1]), *groups]
    for widest in range(len(levels)):
        traded = order.copy()
        for labels in reversed(levels[: widest + 1]):
            if labels[first] != labels[traded[0]]:
                front = np.flatnonzero(labels[traded] == labels[traded[0]])
                own = np.flatnonzero(labels[traded] == labels[first])
                own = own[np.argsort(traded[own] != first, kind="stable")]
                front, own = front[: len(own)], np.sort(own[: len(front)])
                traded[front], traded[own] = traded[own], traded[front]
        yield traded
