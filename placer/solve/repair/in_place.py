"""The graph problem around a placement that already exists, with one unit per slot."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from placer.arrays import Bools, Floats, Ints, occurrence, starts, sum_by
from placer.fabric.graph import Fabric
from placer.fabric.placement import Placement
from placer.solve.problem.host_pool import HostPool, roomy_islands
from placer.solve.problem.link_strain import island_options
from placer.solve.problem.partition import PartitionProblem
from placer.solve.problem.rails import gpus_for_ranks
from placer.solve.problem.slots import Slots, room_on_rails
from placer.workload.workload import Workload


@dataclass(frozen=True, eq=False)
class RepairProblem:
    old: Placement
    pool: HostPool
    place: Ints  # for each slot; -1 if it has lost its host

    @property
    def home(self) -> Ints:
        """Return each slot's bin, or -1 if it has lost its host."""
        return np.where(self.place < 0, -1, self.pool.bin_of_place[self.place])

    def by_name(self) -> Ints:
        """Assign the lost slots to the first unused hosts that have room."""
        pool, place = self.pool, self.place.copy()
        lost = np.flatnonzero(place < 0)
        is_unused = ~np.isin(np.arange(len(pool.max_ranks)), place)
        for slot in lost[np.argsort(-pool.traffic.need[lost], kind="stable")]:
            place[slot] = (is_unused & (pool.max_ranks >= pool.traffic.need[slot])).argmax()
            is_unused[place[slot]] = False
        return pool.bin_of_place[place]

    def placement(self, assignment: Ints) -> Placement:
        """Place the slots in their bins. One that stays in its bin keeps its host and GPUs."""
        pool, stays = self.pool, assignment == self.home
        left = np.setdiff1d(np.arange(len(pool.max_ranks)), self.place[stays])
        left = left[np.argsort(pool.bin_of_place[left], kind="stable")]
        place, arriving = self.place.copy(), assignment[~stays]
        first = np.searchsorted(pool.bin_of_place[left], arriving)
        place[~stays] = left[first + occurrence(arriving)]
        host, slot = pool.hosts[place, 0], pool.slots.slot_of_rank
        gpu = gpus_for_ranks(pool.fabric, pool.slots, host, pool.wanted_rail)
        return Placement(pool.fabric, host[slot], np.where(stays[slot], self.old.gpu, gpu))


def in_place(
    workload: Workload, old: Placement, fabric: Fabric, lost: Bools
) -> Iterator[RepairProblem]:
    """Yield the problem on the hosts that have every rail, then on all. `lost` is by slot."""
    sizes = np.array([len(gpus) for _, gpus in old.slots])
    host, largest = old.host[starts(sizes)], int(sizes.argmax())
    rails = tuple(old.rail[starts(sizes)[largest] :][: sizes[largest]].tolist())
    rooms = room_on_rails(fabric, rails), fabric.free.sum(axis=1).clip(max=sizes.max())
    distinct = {room.tobytes(): room for room in rooms}.values()
    for room, islands in itertools.product(distinct, island_options(fabric)):
        room[host[~lost]] = sizes[~lost]
        slots = Slots(sizes, np.arange(len(sizes)), rails, room)
        for island in roomy_islands(fabric, slots, islands):
            if np.isin(host[~lost], island[0]).all():
                [pool] = HostPool.on_islands(workload, fabric, slots, old.rail, [island])
                place = np.searchsorted(pool.hosts[:, 0], host)
                yield RepairProblem(old, pool, np.where(lost, -1, place))
                break


def attraction(problem: PartitionProblem, assignment: Ints, units: Ints, bins: Ints) -> Floats:
    """Return what each of these units would save in each bin, by its placed neighbours."""
    row = np.full(problem.size, -1)
    row[units] = np.arange(len(units))
    unit, other = np.concatenate([problem.a, problem.b]), np.concatenate([problem.b, problem.a])
    counts = (row[unit] >= 0) & (assignment[other] >= 0)
    saved = np.zeros((len(units), len(bins)))
    for labels, weights in zip(problem.bins.group, problem.weights, strict=True):
        groups = int(labels.max()) + 1
        cell = row[unit[counts]] * groups + labels[assignment[other[counts]]]
        by_group = sum_by(cell, np.tile(weights, 2)[counts], len(units) * groups)
        saved += by_group.reshape(len(units), groups)[:, labels[bins]]
    return saved
