"""Builds an assignment from the top level down, by splitting each group's units among its own."""

import numpy as np

from placer.arrays import Ints
from placer.solve.irregular.splitting import Arcs, Splitter
from placer.solve.problem.partition import PartitionProblem
from placer.solve.search.curves import Region
from placer.solve.search.overflow import in_bins, units_that_fit

# As in a mesh of three dimensions, the traffic that leaves k units is taken to grow like k^(2/3).
_SURFACE = 2 / 3


def host_choices(problem: PartitionProblem) -> list[Ints]:
    """List each bin's room under several choices of hosts, the most promising first.

    Each leaves out the leaves below some size. That takes fewer leaves, but in more pods.
    """
    bins, full = problem.bins, problem.full_capacity
    size, top = min(problem.size, int(full.sum())), bins.group[-1]
    found: dict[bytes, tuple[float, Ints]] = {}
    for smallest in np.unique(full[full > 0]):
        room = np.where(full >= smallest, full, 0)
        if room.sum() < size:
            break
        order = np.lexsort((-room, top, -bins.totals(room)[-1][top]))
        load = np.empty_like(room)
        load[order] = np.diff(np.minimum(room[order].cumsum(), size), prepend=0)
        surfaces = [(held**_SURFACE).sum() - size**_SURFACE for held in bins.totals(load)]
        found.setdefault(load.tobytes(), (problem.weights.sum(axis=1) @ surfaces, room))
    return [room for _, room in sorted(found.values(), key=lambda choice: choice[0])]


def multisection(problem: PartitionProblem, room: Ints, upper: Splitter, lowest: Splitter) -> Ints:
    """Split the job among the fewest pods that hold it, each pod's part among leaves, and so on."""
    bins = problem.bins
    capacity = bins.totals(room)
    leaf = np.full(problem.size, -1)

    def descend(region: Region, level: int, parent: int) -> None:
        size, groups = len(region.units), bins.children[level][parent]
        groups = groups[_roomiest(capacity[level][groups], size)]
        # What parts two units here parts them at every level below.
        graph = Arcs.of(size, region.a, region.b, region.weights[: level + 1].sum(axis=0))
        label = groups[(upper if level else lowest).split(graph, capacity[level][groups])]
        if level:
            for group, part in region.parts(label):
                descend(part, level - 1, group)
        else:
            leaf[region.units] = label

    descend(units_that_fit(problem), bins.levels - 1, 0)
    return in_bins(problem, leaf)


def regrouped(problem: PartitionProblem, assignment: Ints, splitter: Splitter) -> Ints:
    """Improve how each pod's units are split among its leaves."""
    bins = problem.bins
    capacity = bins.totals(problem.full_capacity)[0]
    leaf = np.where(problem.full_capacity[assignment], bins.group[0, assignment], -1)
    pod = bins.group[1, assignment] if bins.levels > 1 else np.zeros_like(leaf)
    everything = Region(np.arange(problem.size), problem.a, problem.b, problem.weights)
    for parent, part in everything.parts(np.where(leaf < 0, -1, pod)):
        if parent >= 0:
            leaves = bins.children[0][parent]
            graph = Arcs.of(len(part.units), part.a, part.b, part.weights[0])
            label = np.searchsorted(leaves, leaf[part.units])
            leaf[part.units] = leaves[splitter.regrouped(graph, capacity[leaves], label)]
    return in_bins(problem, leaf)


def _roomiest(capacity: Ints, size: int) -> Ints:
    """Return the fewest groups that hold `size` units."""
    order = np.argsort(-capacity, kind="stable")
    return order[: np.searchsorted(np.cumsum(capacity[order]), size) + 1]
