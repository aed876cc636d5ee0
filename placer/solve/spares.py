"""Chooses spare hosts that make the repair of a random failure cheap."""

import numpy as np

from placer.errors import DoesNotFitError, counted
from placer.fabric.placement import Placement
from placer.solve import weightings
from placer.solve.in_place import attraction, in_place
from placer.workload.workload import Workload

_MOST_CELLS = 2_000_000


def choose_spares(workload: Workload, placement: Placement, count: int) -> tuple[str, ...]:
    """Each spare in turn goes where it most improves the slots' best replacement so far."""
    lost = np.zeros(len(placement.slots), dtype=np.bool_)
    around = next(in_place(workload, placement, placement.fabric, lost))
    site, problem = around.site, weightings.for_repair(around.site)
    unused = np.setdiff1d(np.flatnonzero(site.room == site.room.max()), around.place)
    if len(unused) < count:
        raise DoesNotFitError(
            f"--spares is {count:,}, but the job leaves {counted(len(unused), 'free host')} that "
            "could stand in; ask for fewer, or free more hosts."
        )
    bins, which, left = np.unique(
        site.bin_of_place[unused], return_inverse=True, return_counts=True
    )
    sample = np.arange(0, problem.size, -(-problem.size * len(problem.bins.room) // _MOST_CELLS))
    saved = attraction(problem, around.home, sample, bins)
    breaks_into = problem.bins.worth_keeping[0][problem.bins.group[0, bins]] * ~np.isin(
        bins, around.home
    )
    best = np.zeros(len(sample))
    chosen: list[int] = []
    while len(chosen) < count:
        gain = np.where(left > 0, np.maximum(saved - best[:, None], 0).sum(axis=0), -1)
        if gain.max() <= 0 and best.any():
            # Every slot has its best spare; now provide for a second failure.
            best[:] = 0
            continue
        at = int(np.lexsort((breaks_into, -gain))[0])
        chosen.append(unused[which == at][-left[at]])
        left[at], breaks_into[at] = left[at] - 1, 0
        best = np.maximum(best, saved[:, at])
    return tuple(placement.fabric.hosts[host] for host in site.hosts[np.sort(chosen), 0])


def spare_warnings(workload: Workload, placement: Placement, spares: tuple[str, ...]) -> list[str]:
    """A TP group that spans hosts can take a spare only in its own rack."""
    fabric, tp = placement.fabric, workload.degrees()["tp"]
    if not spares or not isinstance(tp, int) or tp <= len(placement.slots[0][1]):
        return []
    used = set(placement.domain.tolist())
    bare = used - {int(fabric.domain[fabric.host_index[spare]]) for spare in spares}
    warning = (
        f"Warning: there is no spare in {len(bare):,} of the job's {counted(len(used), 'rack')}; a "
        "repair there must move a whole TP group, with --max-moves."
    )
    return [warning] * bool(bare)
