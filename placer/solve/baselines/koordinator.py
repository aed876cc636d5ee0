"""Our re-implementation of Koordinator's network topology solver, with podCountMultiple."""

from collections.abc import Iterator

import numpy as np

from placer.arrays import Ints
from placer.fabric.placement import Placement
from placer.solve.baselines.request import FreePlaceTree, SchedulerRequest


def koordinator(request: SchedulerRequest) -> Iterator[Placement]:
    """Place the job with each multiple at each layer. Ranks go in the order of the fill."""
    return request.with_each_multiple(choose)


def choose(tree: FreePlaceTree, needed: int, multiple: int = 1, layer: int = 0) -> Ints | None:
    """Choose places so that each domain of `layer` gives a multiple; None if too few do."""
    room = tree.in_multiples(multiple, layer)
    level = next((at for at in range(tree.levels) if room[at].max() >= needed), None)
    if level is None:
        return None
    # The tightest of the deepest domains that hold the job; ties go to the tighter ancestors.
    lines = [np.flatnonzero(room[level] >= needed)]
    for parent in tree.parent[level:]:
        lines.append(parent[lines[-1]])
    keys = [room[at][line] for at, line in enumerate(lines, level)]
    domain = int(lines[0][np.lexsort(keys[::-1])[0]])
    return np.concatenate(list(_fill(tree, room, level, domain, needed)))


def _fill(
    tree: FreePlaceTree, room: list[Ints], level: int, domain: int, needed: int
) -> Iterator[Ints]:
    """Take places from the roomiest children first, with no best fit for the remainder."""
    if level == 0:
        yield tree.places[np.searchsorted(tree.domain[0], domain) :][:needed]
        return
    children = tree.children(level, domain)
    for child in children[np.argsort(-room[level - 1][children], kind="stable")].tolist():
        if share := min(needed, int(room[level - 1][child])):
            yield from _fill(tree, room, level - 1, child, share)
            needed -= share
