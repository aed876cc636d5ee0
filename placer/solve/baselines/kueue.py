"""Our re-implementation of Kueue's topology-aware BestFit, with a preferred level and slices."""

from collections.abc import Iterator

import numpy as np

from placer.arrays import Ints
from placer.fabric.placement import Placement
from placer.solve.baselines.request import FreePlaceTree, SchedulerRequest


def kueue(request: SchedulerRequest) -> Iterator[Placement]:
    """Place the job with each slice size at each level. Ranks go by label path."""
    return request.with_each_multiple(choose)


def choose(tree: FreePlaceTree, needed: int, size: int = 1, slice_level: int = 0) -> Ints | None:
    """Choose places for slices of `size`, each in one domain of `slice_level`, or give None."""
    room = tree.in_multiples(size, slice_level)
    top = next((at for at in range(slice_level, tree.levels) if room[at].max() >= needed), None)
    if top is None:
        return None

    def pick(level: int, domains: Ints, count: int) -> dict[int, int]:
        return _pick(domains, room[level], tree.free[level], count)

    shares = pick(top, np.arange(len(room[top])), needed)
    for level in range(top, 0, -1):
        if level > slice_level:
            pooled = np.concatenate([tree.children(level, domain) for domain in shares])
            shares = pick(level - 1, pooled, needed)
        else:
            parts = [pick(level - 1, tree.children(level, d), n) for d, n in shares.items()]
            shares = {domain: share for part in parts for domain, share in part.items()}
    return tree.first(np.array([shares.get(leaf, 0) for leaf in range(len(room[0]))]))


def _pick(domains: Ints, room: Ints, free: Ints, needed: int) -> dict[int, int]:
    """Take whole domains, roomiest first, and for the remainder the tightest that holds it."""
    domains = domains[np.lexsort((domains, free[domains], -room[domains]))]
    whole = int(np.searchsorted(np.cumsum(room[domains]), needed))
    shares = {int(domain): int(room[domain]) for domain in domains[:whole]}
    rest = needed - sum(shares.values())
    able = domains[whole:][room[domains[whole:]] >= rest]
    return shares | {int(able[room[able].argmin()]): rest}
