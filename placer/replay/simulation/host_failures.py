"""When hosts fail and come back. It depends on the seed alone, never on what runs."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from placer.errors import InputError, quoted, suggest
from placer.fabric.graph import Fabric
from placer.replay.scheduling.cluster_policy import Failures

HOUR = 3600


class HostOutage(NamedTuple):
    start: float
    host: int
    end: float


def outages(failures: Failures, fabric: Fabric, seed: int) -> Iterator[HostOutage]:
    """Return the listed and the random outages in order of time, endlessly if there is an MTBF."""
    listed = []
    for failure in failures.listed:
        if failure.host not in fabric.host_index:
            raise InputError(
                f"The cluster policy fails the host {quoted(failure.host)}, which the fabric "
                f"lacks; {suggest(failure.host, fabric.hosts)}"
            )
        end = failure.at_seconds + HOUR * (failure.repair_hours or failures.repair_hours)
        listed.append(HostOutage(failure.at_seconds, fabric.host_index[failure.host], end))
    return heapq.merge(sorted(listed), _drawn(failures, len(fabric.hosts), seed))


def _drawn(failures: Failures, hosts: int, seed: int) -> Iterator[HostOutage]:
    if failures.mtbf_hours is None:
        return
    random, mean = np.random.default_rng(seed), failures.mtbf_hours * HOUR
    coming = sorted(zip(random.exponential(mean, hosts).tolist(), range(hosts), strict=True))
    while True:
        start, host = coming[0]
        end = start + failures.repair_hours * HOUR
        heapq.heapreplace(coming, (end + random.exponential(mean), host))
        yield HostOutage(start, host, end)
