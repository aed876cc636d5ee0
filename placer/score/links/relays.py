"""Which GPUs lend their NICs when traffic changes rails over NVLink.

A GPU's number here is its host's index times the GPUs of a host, plus its own index.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from placer.arrays import Ints, occurrence, relabel, starts
from placer.fabric.graph import Fabric
from placer.fabric.placement import Placement
from placer.fabric.routing.router import NO_ROUTE

_PAIRS_AT_ONCE = 1 << 20
_NONE = -1


@dataclass(frozen=True, eq=False)
class _Teams:
    """Sets of GPUs, any of which may stand in for another."""

    fabric: Fabric
    gpus: Ints  # team, member; _NONE pads a smaller team

    @functools.cached_property
    def team_of_gpu(self) -> Ints:
        team = np.zeros(self.fabric.free.size + 1, dtype=np.int64)
        team[self.gpus] = np.arange(len(self.gpus))[:, None]
        return team

    @functools.cached_property
    def wirings(self) -> tuple[Ints, Ints, Ints]:
        """Return each team's wiring, and for each wiring its members' leaves and rails."""
        leaf = np.where(self.gpus == _NONE, _NONE, self.fabric.gpu_leaf.ravel()[self.gpus])
        rail = self.fabric.gpu_rail.ravel()[self.gpus]
        wiring = np.zeros(len(leaf), dtype=np.int64)
        for column in ((leaf + 1) * (rail.max() + 1) + rail).T:
            keys = wiring * (column.max() + 1) + column
            _, first, wiring = np.unique(keys, return_index=True, return_inverse=True)
        return wiring, leaf[first], rail[first]


def take_relays(
    placement: Placement, phase: Ints, sender: Ints, receiver: Ints, tier: Ints
) -> None:
    """Update `sender`, `receiver` and `tier` wherever a relay saves a tier or is the only way."""
    fabric, rail = placement.fabric, placement.fabric.gpu_rail.ravel()
    far = np.flatnonzero((tier == NO_ROUTE) | ((rail[sender] != rail[receiver]) & (tier > 0)))
    for senders, receivers in _relay_choices(placement) if len(far) else ():
        teams = senders.team_of_gpu[sender[far]], receivers.team_of_gpu[receiver[far]]
        width = receivers.gpus.shape[1]
        climb, pair = _best_pairs(fabric, senders, receivers, *teams, phase[far])
        gains = climb < tier[far]
        sender[far[gains]] = senders.gpus[teams[0][gains], pair[gains] // width]
        receiver[far[gains]] = receivers.gpus[teams[1][gains], pair[gains] % width]
        tier[far[gains]] = climb[gains]
        if not len(far := far[tier[far] == NO_ROUTE]):
            break


def _relay_choices(placement: Placement) -> Iterator[tuple[_Teams, _Teams]]:
    """Yield who may send and who may receive, each for where those before find no route."""
    fabric, hosts = placement.fabric, np.unique(placement.host)
    gpus = hosts[:, None] * fabric.gpus_per_host + np.arange(fabric.gpus_per_host)
    alone, host = _Teams(fabric, gpus.reshape(-1, 1)), _Teams(fabric, gpus)
    yield host, alone
    # Only the job's own hosts run a process that can pass bytes on.
    team = relabel(fabric.domain[hosts])
    place = occurrence(team)
    by_domain = np.full((team.max() + 1, place.max() + 1, fabric.gpus_per_host), _NONE)
    by_domain[team, place] = gpus
    domain = _Teams(fabric, by_domain.reshape(len(by_domain), -1))
    if place.any():
        yield domain, alone
    yield alone, domain
    yield domain, domain


def _best_pairs(
    fabric: Fabric, senders: _Teams, receivers: _Teams, src: Ints, dst: Ints, phase: Ints
) -> tuple[Ints, Ints]:
    """Return each two teams' lowest tier, and a pair of members that has it, row by row.

    Pairs on one rail come first, and a phase's connections take turns on those that still tie.
    """
    src_wiring, src_leaf, src_rail = senders.wirings
    dst_wiring, dst_leaf, dst_rail = receivers.wirings
    cases, case = np.unique(src_wiring[src] * len(dst_leaf) + dst_wiring[dst], return_inverse=True)
    pairs = src_leaf.shape[1] * dst_leaf.shape[1]
    parts = []
    for some in np.array_split(cases, min(len(cases), len(cases) * pairs // _PAIRS_AT_ONCE + 1)):
        a, b = np.divmod(some, len(dst_leaf))
        one, other = np.broadcast_arrays(src_leaf[a][:, :, None], dst_leaf[b][:, None, :])
        climbs, exists = np.full(one.shape, NO_ROUTE), (one != _NONE) & (other != _NONE)
        climbs[exists] = fabric.router.climb(one[exists], other[exists])
        changes_rails = src_rail[a][:, :, None] != dst_rail[b][:, None, :]
        cost = (2 * climbs + changes_rails).reshape(-1, pairs)
        least = cost.min(axis=1)
        is_best = cost == least[:, None]
        is_best[least // 2 == NO_ROUTE] = np.arange(pairs) == 0
        parts.append((least // 2, is_best.sum(axis=1), np.nonzero(is_best)[1]))
    climb, ties, tied = map(np.concatenate, zip(*parts, strict=True))
    chosen, ties = starts(ties)[case], ties[case]
    undecided = np.flatnonzero(ties > 1)
    queue = (phase[undecided] * len(senders.gpus) + src[undecided]) * pairs + tied[
        chosen[undecided]
    ]
    # Each team starts at another pair, so that many senders do not all pick one receiver.
    chosen[undecided] += (occurrence(queue) + src[undecided]) % ties[undecided]
    return climb[case], tied[chosen]
