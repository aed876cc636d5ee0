"""A job that is known by its calls, not by its model."""

from dataclasses import dataclass

from placer.workload.parallelism import Parallelism
from placer.workload.schedule import Schedule
from placer.workload.traffic.collectives import Collective


@dataclass(frozen=True, eq=False)
class Recorded:
    ranks: int
    collectives: tuple[Collective, ...]
    parallelism: Parallelism | None  # None if the groups form no grid
    schedule: Schedule | None  # None without compute time
