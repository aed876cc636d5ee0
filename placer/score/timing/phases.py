"""The time of each phase of a placed job, under the fabric's routing."""

import numpy as np

from placer.score.links.ecmp import SampledTimes, hashed_stretches, sample_phases
from placer.score.links.expected import expected_busiest, expected_ecmp
from placer.score.links.loads import PhaseLoad
from placer.score.links.paths import Paths
from placer.score.links.sharing import Sharing
from placer.score.records import Ecmp


def time_phases(
    paths: Paths, loads: list[PhaseLoad], samples: int | None, seed: int
) -> tuple[list[PhaseLoad], SampledTimes]:
    """Time the phases. Also return their loads, on pinned paths if the fabric has them."""
    routed, stretch, error = list(loads), np.ones(len(loads)), np.zeros(len(loads))
    even = np.array([load.seconds for load in loads])
    for at, load in enumerate(loads):
        sharing, routing = Sharing(paths, load), load.fabric.network.routing
        stretch[at] = sharing.evenly()
        even[at] *= stretch[at]
        if load.hops and routing == "pinned":
            from placer.score.links.pinned import pin  # loads Numba

            pinned = pin(load)
            routed[at], stretch[at] = pinned.load, sharing.on_cables(pinned.cables)
        elif load.hops and routing == "ecmp" and sharing.applies:
            found = hashed_stretches(load, sharing, samples, seed)
            stretch[at], error[at] = found.mean(), found.std() / np.sqrt(max(len(found) - 1, 1))
    busiest = sample_phases(routed, samples, seed) if loads else np.zeros((1, 0))
    return routed, SampledTimes(busiest, stretch, error, even)


def compute_phases(loads: list[PhaseLoad]) -> tuple[list[PhaseLoad], SampledTimes, Ecmp]:
    """Time the phases like `time_phases`, but by formula, and by their busiest links alone."""
    routed = list(loads)
    for at, load in enumerate(loads):
        if load.hops and load.fabric.network.routing == "pinned":
            from placer.score.links.pinned import pin  # loads Numba

            routed[at] = pin(load).load
    busiest = [expected_busiest(load) for load in routed]
    means, even = np.array([[x.mean for x in busiest]]), np.array([x.seconds for x in loads])
    times = SampledTimes(means, np.ones(len(loads)), np.zeros(len(loads)), even)
    return routed, times, expected_ecmp(loads, busiest)
