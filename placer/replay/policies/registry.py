"""The placement policies of a replay, by name.

Only `placer` knows the traffic. The others use their default settings and, but for Arnold, the
framework's default rank order.
"""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from placer.arrays import Bools, Floats, Ints, occurrence
from placer.errors import InputError, quoted, suggest
from placer.fabric.placement import Placement
from placer.replay.histories.templates import JobTemplates
from placer.replay.policies.block_policy import SlurmBlock
from placer.replay.policies.policy import PlacementPolicy, count_by_host
from placer.solve import (
    ONLINE,
    HostPool,
    LostHost,
    PreparedJob,
    SolveOptions,
    place,
    repair_placement,
)
from placer.solve.baselines import arnold, koordinator, kueue, simple, slurm_tree
from placer.solve.baselines.request import FreePlaceTree, SchedulerRequest, host_domains

POLICY_ASSUMPTION = (
    "The schedulers are our re-implementations, with their default settings and, but for arnold, "
    "the framework's default rank order; a job of several hosts starts only on idle hosts."
)


class _BestFit(PlacementPolicy):
    def choose_host(self, able: Ints, counts: Ints) -> int:
        able = _least(able, counts[able])
        return int(able[np.bincount(self.group, counts)[self.group[able]].argmin()])


class _Placer(PlacementPolicy):
    def __init__(self, templates: JobTemplates, seed: int) -> None:
        super().__init__(templates, seed)
        # Jobs of several hosts can use the idle hosts whose GPUs and NICs all work.
        is_sound = self.fabric.free.all(axis=1) & self.fabric.nic_up.all(axis=1)
        self._ready_at = np.where(is_sound, self.offered, self.fabric.gpus_per_host + 1)
        self._levels = [
            (labels, np.bincount(labels)) for labels in host_domains(self.fabric) if labels.any()
        ]

    def choose_host(self, able: Ints, counts: Ints) -> int:
        """Choose a host that no larger job could use, or one from the groups with the fewest."""
        is_ready = counts >= self._ready_at
        able = _least(able, (counts + is_ready)[able])
        for labels, hosts in self._levels:
            if len(able) == 1:
                break
            ready = np.bincount(labels, is_ready)
            ready[ready == hosts] += len(labels)  # whole groups come last
            able = _least(able, ready[labels[able]])
        return int(able[0])

    def in_pool(self, prepared: PreparedJob, pool: HostPool) -> Placement:
        problem, options = replace(prepared.problem, pools=[pool]), SolveOptions(seed=self.seed)
        if not pool.has_racks and len(places := self._in_tidiest_group(pool, prepared.units)):
            scorer = options.scorer(problem.workload, problem.rules)
            first = scorer.examine("fit", pool.in_places(places))
            # The hosts are alike and no cable is crossed, so no score could find better ones.
            if first.is_valid and not (first.tier_bytes or first.strained_bytes):
                return first.placement
        return place(problem, ONLINE, options).chosen.placement

    def _in_tidiest_group(self, pool: HostPool, needed: int) -> Ints:
        """Choose places in the fullest leaf group that has enough, if any; whole ones go last."""
        group = self.group[pool.hosts[:, 0]]
        if not len(able := np.flatnonzero(np.bincount(group) >= needed)):
            return able
        room = np.bincount(self.group, count_by_host(pool.fabric.free))
        is_whole = room == np.bincount(self.group) * self.fabric.gpus_per_host
        chosen = able[(room + is_whole * room.sum())[able].argmin()]
        return np.flatnonzero(group == chosen)[:needed]

    def replace_host(
        self, prepared: PreparedJob, old: Placement, failed: int, spares: Ints, free: Bools
    ) -> Placement | None:
        outage = LostHost(prepared, old, failed, spares, free)
        found = repair_placement(outage, ONLINE, SolveOptions(seed=self.seed))
        return found.best.chosen.placement if found else None


class _NameOrder(PlacementPolicy):
    def choose_host(self, able: Ints, counts: Ints) -> int:
        return int(able[0])

    def arrange(self, prepared: PreparedJob, free: Bools) -> Placement:
        pools = prepared.pools(self.idle(free), free)
        return simple.name_order(min(pools, key=lambda pool: pool.hosts[0, 0]))

    def spare_order(self, spares: Ints, failed: int) -> Ints:
        return spares


class _Random(PlacementPolicy):
    @functools.cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def choose_host(self, able: Ints, counts: Ints) -> int:
        return int(able[self._random.integers(len(able))])

    def arrange(self, prepared: PreparedJob, free: Bools) -> Placement:
        pools = prepared.pools(self.idle(free), free)
        pool = pools[self._random.integers(len(pools))]
        return simple.random_order(pool, int(self._random.integers(2**32)))

    def spare_order(self, spares: Ints, failed: int) -> Ints:
        return self._random.permutation(spares)


class _Binpack(_BestFit):
    def in_pool(self, prepared: PreparedJob, pool: HostPool) -> Placement:
        """Fill the fullest leaf groups first, however many that takes."""
        group = self.group[pool.hosts[:, 0]]
        return pool.in_order(np.lexsort((group, np.bincount(group)[group])))


class _Spread(PlacementPolicy):
    def choose_host(self, able: Ints, counts: Ints) -> int:
        able = _least(able, -counts[able])
        taken = np.bincount(self.group, self.offered - counts)
        return int(able[taken[self.group[able]].argmin()])

    def arrange(self, prepared: PreparedJob, free: Bools) -> Placement:
        """Take a host from each leaf group in turn, the emptiest first."""
        pool = prepared.pools(self.idle(free), free)[-1]
        group = self.group[pool.hosts[:, 0]]
        return pool.in_order(np.lexsort((group, -np.bincount(group)[group], occurrence(group))))


class _OnTree(PlacementPolicy):
    """A scheduler that counts free hosts in a tree."""

    def __init__(
        self,
        choose: Callable[[FreePlaceTree, int], Ints | None],
        templates: JobTemplates,
        seed: int,
    ):
        super().__init__(templates, seed)
        self._choose = choose

    def in_pool(self, prepared: PreparedJob, pool: HostPool) -> Placement:
        places = self._choose(SchedulerRequest(pool).tree, prepared.units)
        assert places is not None, "the island holds the job"
        return pool.in_order(places)


class _Arnold(PlacementPolicy):
    def in_pool(self, prepared: PreparedJob, pool: HostPool) -> Placement:
        return next(arnold.arnold(SchedulerRequest(pool, self.seed)), None) or simple.best_fit(pool)


def _least(items: Ints, values: Ints | Floats) -> Ints:
    least: Ints = items[values == values[values.argmin()]]
    return least


_POLICIES: dict[str, Callable[[JobTemplates, int], PlacementPolicy]] = {
    "placer": _Placer,
    "name-order": _NameOrder,
    "best-fit": _BestFit,
    "random": _Random,
    "slurm-tree": functools.partial(_OnTree, slurm_tree.choose),
    "slurm-block": SlurmBlock,
    "kueue": functools.partial(_OnTree, kueue.choose),
    "koordinator": functools.partial(_OnTree, koordinator.choose),
    "arnold": _Arnold,
    "binpack": _Binpack,
    "spread": _Spread,
}
POLICIES = tuple(_POLICIES)


def placement_policy(name: str, templates: JobTemplates, seed: int = 0) -> PlacementPolicy:
    if not (make := _POLICIES.get(name)):
        raise InputError(f"There is no --policy {quoted(name)}; {suggest(name, POLICIES)}")
    return make(templates, seed)
