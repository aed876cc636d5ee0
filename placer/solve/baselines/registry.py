"""The baselines by name."""

from collections.abc import Callable, Iterable, Iterator

from placer.errors import InputError, quoted, suggest
from placer.fabric.placement import Placement
from placer.solve.baselines.arnold import arnold
from placer.solve.baselines.koordinator import koordinator
from placer.solve.baselines.kueue import kueue
from placer.solve.baselines.request import SchedulerRequest
from placer.solve.baselines.shortlist import best_setting
from placer.solve.baselines.simple import best_fit, name_order, random_order
from placer.solve.baselines.slurm_block import slurm_block
from placer.solve.baselines.slurm_tree import slurm_tree
from placer.solve.candidates import Candidate, CandidateScorer
from placer.solve.problem.host_pool import HostPool

# Each yields a placement for every setting worth trying, and none if it would refuse the job.
_BASELINES: dict[str, Callable[[SchedulerRequest], Iterable[Placement]]] = {
    "name-order": lambda request: [name_order(request.pool)],
    "best-fit": lambda request: [best_fit(request.pool)],
    "random": lambda request: [random_order(request.pool, request.seed)],
    "slurm-tree": slurm_tree,
    "slurm-block": slurm_block,
    "kueue": kueue,
    "koordinator": koordinator,
    "arnold": arnold,
}
USUAL = ("name-order", "best-fit", "random")  # shown beside every plan
# Our re-implementations of other schedulers, not the programs themselves.
PEERS = tuple(name for name in _BASELINES if name not in USUAL)


def baseline_names(asked: str | Iterable[str]) -> list[str]:
    """Check the names and drop repeats. "all" stands for every baseline."""
    names: list[str] = []
    for item in [asked] if isinstance(asked, str) else asked:
        for name in item.lower().replace("_", "-").replace(",", " ").split():
            if name != "all" and name not in _BASELINES:
                advice = suggest(name, [*_BASELINES, "all"])
                raise InputError(f"There is no baseline {quoted(name)}; {advice}")
            names += _BASELINES if name == "all" else [name]
    return list(dict.fromkeys(names))


def first_by_name(pools: list[HostPool]) -> HostPool:
    return min(pools, key=lambda pool: int(pool.hosts[0, 0]))


def run_baselines(
    names: Iterable[str], pools: list[HostPool], scorer: CandidateScorer
) -> Iterator[tuple[str, Candidate | None]]:
    """Yield each baseline's best placement on the scorer's objective; None if it refuses."""
    tightest = SchedulerRequest(pools[0], scorer.seed, scorer.workload)
    first = SchedulerRequest(first_by_name(pools), scorer.seed)
    for name in names:
        request = first if name == "name-order" else tightest
        yield name, best_setting(name, _BASELINES[name](request), request.pool, scorer)
