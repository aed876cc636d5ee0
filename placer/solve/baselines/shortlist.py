"""Picks a baseline's best setting without fully scoring every one on a large job."""

from collections.abc import Iterable

import numpy as np

from placer.arrays import Floats
from placer.fabric.placement import Placement
from placer.solve.candidates import Candidate, CandidateScorer
from placer.solve.preference import fastest, fewest_bytes
from placer.solve.problem.host_pool import HostPool

# Settings are scored in full until their ranks add up to this, but never fewer than _FEWEST.
_RANKS_JUDGED = 50_000
_FEWEST = 3


def best_setting(
    name: str, placements: Iterable[Placement], pool: HostPool, scorer: CandidateScorer
) -> Candidate | None:
    """Pick the best placement on the scorer's objective, a valid one if any is; None if none."""
    found = list({placement.host.tobytes(): placement for placement in placements}.values())
    most = max(_FEWEST, _RANKS_JUDGED // scorer.workload.ranks)
    if len(found) > most:
        found = _promising_first(found, pool, by_kind=scorer.objective == "time")
    examined, valid = [], []
    for placement in found:
        examined.append(candidate := scorer.computing().examine(name, placement))
        if candidate.is_valid:
            valid.append(candidate)
        if len(valid) == most:
            break
    if len(examined) < 2:
        return scorer.again(examined[0]) if examined else None
    key = fewest_bytes if scorer.objective == "bytes" else fastest
    return scorer.again(min(valid or examined, key=key))


def _promising_first(found: list[Placement], pool: HostPool, by_kind: bool) -> list[Placement]:
    """Sort by tier bytes. With `by_kind`, the best for each kind of traffic goes early."""
    labels, traffic = pool.fabric.host_groups, pool.traffic
    first_rank = np.unique(pool.slots.unit[pool.slots.slot_of_rank], return_index=True)[1]
    kinds = np.argsort(-traffic.kind_bytes.sum(axis=1), kind="stable")

    def tier_bytes(placement: Placement) -> Floats:
        domains = labels[:, placement.host[first_rank]]
        climbs: Floats = (domains[:, traffic.a] != domains[:, traffic.b]).sum(axis=0)
        return traffic.kind_bytes @ climbs

    costs = np.array([tier_bytes(placement) for placement in found])
    order = np.argsort(costs.sum(axis=1), kind="stable")
    early = [order[costs[order, kind].argmin()] for kind in kinds] if by_kind else []
    return [found[at] for at in dict.fromkeys([order[0], *early, *order])]
