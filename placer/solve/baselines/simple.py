"""The three baselines that every plan is shown beside. Ranks fill the hosts in order."""

import numpy as np

from placer.arrays import Ints, members_of, relabel
from placer.fabric.placement import Placement
from placer.solve.problem.host_pool import HostPool


def usable_places(pool: HostPool) -> Ints:
    """Return the roomiest places, with smaller ones only if the job needs them."""
    return np.flatnonzero(pool.max_ranks >= np.sort(pool.max_ranks)[-len(pool.traffic.need)])


def name_order(pool: HostPool) -> Placement:
    """Take the first free hosts by name."""
    return pool.in_order(usable_places(pool))


def random_order(pool: HostPool, seed: int) -> Placement:
    """Take free hosts at random."""
    return pool.in_order(np.random.default_rng(seed).permutation(usable_places(pool)))


def best_fit(pool: HostPool) -> Placement:
    """At each tier, take the roomiest groups, and for the rest the tightest that holds it."""
    groups = pool.bins.group[::-1, pool.bin_of_place]
    full = np.flatnonzero(pool.max_ranks == pool.max_ranks.max())
    return pool.in_order(_fit(groups, full, min(len(pool.traffic.need), len(full))))


def _fit(groups: Ints, places: Ints, needed: int) -> Ints:
    if not len(groups):
        return places[:needed]
    parts = [places[members] for members in members_of(relabel(groups[0, places]))]
    parts.sort(key=lambda part: -len(part))
    chosen: list[Ints] = []
    for at, part in enumerate(parts):
        if len(part) >= needed:
            tightest = min((other for other in parts[at:] if len(other) >= needed), key=len)
            return np.concatenate([*chosen, _fit(groups[1:], tightest, needed)])
        chosen.append(_fit(groups[1:], part, len(part)))
        needed -= len(part)
    return np.concatenate(chosen)
