"""The solver at a light, fixed effort, for a cluster that places one job after another."""

from collections.abc import Iterable

import numpy as np

from placer.arrays import Bools, Ints
from placer.fabric.placement import Placement
from placer.solve.baselines import koordinator, kueue
from placer.solve.baselines.request import SchedulerRequest, host_domains
from placer.solve.candidates import Candidate, CandidateCache, CandidateScorer
from placer.solve.control import SearchControl
from placer.solve.preference import preferred
from placer.solve.problem.fitting import first_tries
from placer.solve.problem.host_pool import HostPool
from placer.solve.problem.prepared_job import PreparedJob
from placer.solve.problem.slots import Rules
from placer.solve.search.initial_layouts import examine_initial_layouts
from placer.solve.search.time_search import is_uncontended
from placer.workload.workload import Workload

_SAMPLED_CONNECTIONS = 40_000
_FEWEST_SAMPLES, _MOST_SAMPLES = 2, 32
_SPARES_SCORED = 4


def light_judge(workload: Workload, pool: HostPool, seed: int) -> CandidateScorer:
    samples = _SAMPLED_CONNECTIONS // max(len(pool.traffic.by_rank.src), 1)
    return CandidateScorer(
        workload, Rules(), "time", seed, min(max(samples, _FEWEST_SAMPLES), _MOST_SAMPLES)
    )


def light_placement(workload: Workload, pool: HostPool, seed: int) -> Placement:
    """The tidiest of the layouts that tie with the fastest."""
    tried = CandidateCache(light_judge(workload, pool, seed))
    fits = (tried.examine("fit", placement) for placement in first_tries(pool))
    next(fit for fit in fits if fit.is_valid)
    request = SchedulerRequest(pool, seed)
    for choose in (koordinator.choose, kueue.choose):
        if (places := choose(request.tree, request.needed)) is not None:
            tried.examine("fit", pool.in_order(places))
    if pool.has_racks or not any(map(_is_ideal, tried)):
        examine_initial_layouts(pool, tried.examine, SearchControl(seed))
    return _tidiest(tried, pool.fabric.free)


def best_repair(
    gang: PreparedJob, old: Placement, failed: int, spares: Ints, free: Bools, seed: int
) -> Placement | None:
    """Scores a spare from each of the leaf groups or racks nearest to the lost ranks' partners."""
    labels = host_domains(old.fabric)
    room = np.bincount(labels[0][spares])
    spares = spares[np.unique(labels[0][spares], return_index=True)[1]]
    traffic = gang.workload.traffic_on(old.domain, old.rail)
    src, dst = old.host[traffic.src], old.host[traffic.dst]
    is_cut = (src == failed) != (dst == failed)
    sent = np.bincount(np.where(src == failed, dst, src)[is_cut], traffic.bytes[is_cut])
    partners = np.flatnonzero(sent)
    climbs = (labels[:, spares, None] != labels[:, None, partners]).sum(axis=0)
    nearest = spares[np.lexsort((room[labels[0][spares]], climbs @ sent[partners]))]
    scorer = light_judge(gang.workload, gang.pool, seed)
    moved = (gang.moved(old, failed, spare) for spare in nearest[:_SPARES_SCORED].tolist())
    found = [scorer.examine("repair", each) for each in moved if each]
    return _tidiest(found, free) if found else None


def _is_ideal(candidate: Candidate) -> bool:
    return candidate.is_valid and not candidate.tier_bytes and is_uncontended(candidate.score)


def _tidiest(candidates: Iterable[Candidate], free: Bools) -> Placement:
    """Of those about as fast as any: the least on uplinks, then the most left in whole groups."""
    valid = [each for each in candidates if each.is_valid]
    fabric = valid[0].placement.fabric
    group = fabric.host_groups[0]
    room = np.bincount(group, free.sum(axis=1))
    is_whole = room == np.bincount(group) * fabric.gpus_per_host

    def untidiness(candidate: Candidate) -> tuple[float, ...]:
        used = np.unique(group[candidate.placement.host])
        return (
            candidate.tier_bytes,
            candidate.strained_bytes,
            is_whole[used].sum(),
            room[used].sum(),
        )

    return preferred(valid, untidiness).placement
