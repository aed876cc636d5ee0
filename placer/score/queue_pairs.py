"""What ECMP would do to a placement with another number of queue pairs."""

from dataclasses import replace
from typing import NamedTuple

from placer.arrays import Floats
from placer.fabric.placement import Placement
from placer.score.ecmp import slowdowns, summarise, usual_samples
from placer.score.loads import phase_loads
from placer.score.paths import find_paths
from placer.score.records import Ecmp
from placer.score.scorer import time_phases
from placer.workload.workload import Workload

_ENOUGH_SAMPLES = 100


class Spread(NamedTuple):
    qps: int
    slowdowns: Floats  # one for each sampled hashing
    ecmp: Ecmp


def ecmp_spreads(
    workload: Workload, placement: Placement, counts: list[int], seed: int, samples: int | None
) -> list[Spread]:
    """One for each count, whatever the fabric's own routing; none if nothing leaves a leaf."""
    found = []
    for qps in counts:
        description = placement.fabric.description
        network = description.network.model_copy(update={"routing": "ecmp", "qps": qps})
        description = description.model_copy(update={"network": network})
        hashed = replace(placement, fabric=replace(placement.fabric, description=description))
        paths = find_paths(workload, hashed)
        loads = list(phase_loads(paths))
        # The fabric's own count is sampled as its score was, so that the two agree.
        is_own = network == placement.fabric.network
        count = samples if samples or is_own else min(usual_samples(loads), _ENOUGH_SAMPLES)
        _, times = time_phases(paths, loads, count, seed)
        if not len(each := slowdowns(loads, times)):
            return []
        found.append(Spread(qps, each, summarise(loads, times)))
    return found
