"""Places the baselines that a plan is shown beside."""

from collections.abc import Iterable
from typing import NamedTuple

from placer.arrays import Ints
from placer.fabric.graph import Fabric
from placer.fabric.placement import Placement
from placer.score.records import Score
from placer.solve.baselines.plain import plain_pools
from placer.solve.baselines.registry import run_baselines
from placer.solve.baselines.rival import find_rival
from placer.solve.candidates import Candidate, CandidateScorer
from placer.solve.problem.host_pool import HostPool


class Baselines(NamedTuple):
    """Placements made without placer's help: no rack alignment, and no GPU order."""

    pools: list[HostPool]
    scorer: CandidateScorer
    candidates: dict[str, Candidate]
    notes: list[str]

    def scores(self) -> dict[str, Score]:
        return {
            name: each.score.without_step() if each.stops_job else each.score
            for name, each in self.candidates.items()
        }

    def placements(self) -> dict[str, Placement]:
        return {name: each.placement for name, each in self.candidates.items()}


def place_baselines(
    names: Iterable[str],
    fabric: Fabric,
    sizes: Ints,
    scorer: CandidateScorer,
    with_rival: bool = False,
) -> Baselines:
    """Place the named baselines, after the rival if asked. `sizes` are each host's ranks."""
    pools = plain_pools(scorer.workload, fabric, sizes)
    rival = find_rival(pools, scorer) if with_rival else None
    found: dict[str, Candidate | None] = {rival.origin: rival} if rival else {}
    found |= run_baselines([name for name in names if name not in found], pools, scorer)
    notes = [f"{name} would refuse this job." for name, other in found.items() if other is None]
    placed = {name: other for name, other in found.items() if other}
    notes += [broken_rule_note(name) for name, other in placed.items() if not other.is_valid]
    return Baselines(pools, scorer, placed, notes)


def broken_rule_note(baseline: str) -> str:
    return f"{baseline} breaks a hard rule."
