"""What ECMP would do to a placement with another number of queue pairs."""

from dataclasses import replace
from typing import NamedTuple

from placer.arrays import Floats
from placer.fabric.placement import Placement
from placer.score.links.ecmp import slowdowns, summarise, usual_samples
from placer.score.links.loads import phase_loads
from placer.score.links.paths import find_paths
from placer.score.records import Ecmp
from placer.score.timing.phases import time_phases
from placer.workload.workload import Workload

_ENOUGH_SAMPLES = 100


class Spread(NamedTuple):
    qps: int
    slowdowns: Floats  # one for each sampled hashing
    ecmp: Ecmp


def with_queue_pairs(placement: Placement, qps: int) -> Placement:
    """Return the same placement under ECMP with this many queue pairs."""
    return replace(placement, fabric=placement.fabric.with_network(routing="ecmp", qps=qps))


def ecmp_spreads(
    workload: Workload, placement: Placement, counts: list[int], seed: int, samples: int | None
) -> list[Spread]:
    """Sample ECMP under each count of queue pairs; empty if nothing leaves a leaf."""
    found = []
    for qps in counts:
        hashed = with_queue_pairs(placement, qps)
        paths = find_paths(workload, hashed)
        loads = list(phase_loads(paths))
        # The fabric's own count is sampled as its score was, so that the two agree.
        is_own = hashed.fabric.network == placement.fabric.network
        count = samples
        if not is_own:
            usual = usual_samples(loads)
            count = min(samples or min(usual, _ENOUGH_SAMPLES), max(usual, _ENOUGH_SAMPLES))
        _, times = time_phases(paths, loads, count, seed)
        if not len(each := slowdowns(loads, times)):
            return []
        found.append(Spread(qps, each, summarise(loads, times)))
    return found
