"""`repair_placement`: the one way from an outage to a mended placement."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from placer.arrays import Bools
from placer.fabric.placement import Placement
from placer.solve.candidates import Candidate
from placer.solve.effort import Effort, SolveOptions
from placer.solve.placing import pick, sampled_for
from placer.solve.preference import BestCandidates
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
        """Say, by host and GPU, what a repair may use."""

    def proposals(self, options: SolveOptions) -> Iterator[Proposal]:
        """Yield one proposal after another, until one holds a valid placement."""


class Repaired(NamedTuple):
    best: BestCandidates
    tried: list[Candidate]  # in the order proposed
    pool: HostPool


def repair_placement(outage: Outage, effort: Effort, options: SolveOptions) -> Repaired | None:
    """Pick the best valid placement of the first proposal that has one; None if none has."""
    usual = options.scorer(outage.workload, outage.rules)
    for pool, placements in outage.proposals(options):
        scorer = sampled_for(effort, pool, usual)
        tried = [scorer.examine(origin, placement) for origin, placement in placements]
        if any(candidate.is_valid for candidate in tried):
            return Repaired(pick(tried, effort, scorer, outage.free), tried, pool)
    return None
