"""What `repair_placement` needs to know about a failure."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from placer.arrays import Bools
from placer.fabric.placement import Placement
from placer.solve.effort import SolveOptions
from placer.solve.problem.host_pool import HostPool
from placer.solve.problem.slots import Rules
from placer.workload.workload import Workload


class Proposal(NamedTuple):
    """Placements that might mend a job, each with the name of the method that made it."""

    pool: HostPool
    placements: list[tuple[str, Placement]]


class Outage(Protocol):
    """A placement that has lost hosts, and a way to propose repairs for it."""

    @property
    def workload(self) -> Workload: ...

    @property
    def rules(self) -> Rules: ...

    @property
    def free(self) -> Bools:
        """By host and GPU, what a repair may use."""

    def proposals(self, options: SolveOptions) -> Iterator[Proposal]:
        """Yield one proposal after another, until one holds a valid placement."""
