"""What a job of several hosts needs of a cluster, worked out once, to be asked again and again."""

import copy
import functools
from dataclasses import dataclass, replace

import numpy as np

from placer.arrays import Bools, Ints
from placer.errors import DoesNotFitError
from placer.fabric.graph import Fabric
from placer.fabric.placement import Placement
from placer.score.links.paths import find_paths
from placer.solve.problem.fitting import breaches, first_tries, fitting_pools
from placer.solve.problem.host_pool import HostPool, roomy_islands
from placer.solve.problem.link_strain import island_options
from placer.solve.problem.rails import gpus_for_ranks
from placer.solve.problem.slots import Rules
from placer.workload.workload import Workload


def with_free(fabric: Fabric, free: Bools) -> Fabric:
    """Like `replace`, but it keeps the routes and rails that the fabric has worked out."""
    _ = fabric.router, fabric.gpu_leaf, fabric.gpu_rail, fabric.leaf_rail, fabric.host_groups
    changed = copy.copy(fabric)
    object.__setattr__(changed, "free", free)
    return changed


@dataclass(frozen=True, eq=False)
class PreparedJob:
    """A gang starts on idle hosts, those with no other job. Any that it can use are alike."""

    workload: Workload
    pool: HostPool  # on the empty cluster
    example: Placement  # there, and valid
    can_use: Bools  # for each host
    island: Ints  # for each host

    @functools.cached_property
    def units(self) -> int:
        return len(self.pool.traffic.need)

    @functools.cached_property
    def width(self) -> int:
        """The hosts of one unit, which must share an NVLink domain."""
        return int(np.bincount(self.pool.slots.unit).max())

    @functools.cached_property
    def is_pinned(self) -> bool:
        """Whether it needs damaged or unequal hosts, so that only `example` is known to work."""
        return not (self.pool.slots.is_healthy and self._has_room(self.can_use))

    @functools.cached_property
    def _island_of_domain(self) -> Ints:
        return self.island[np.unique(self.pool.fabric.domain, return_index=True)[1]]

    def fits(self, idle: Bools) -> bool:
        if self.is_pinned:
            return bool(idle[self.example.host].all())
        return self._has_room(idle & self.can_use)

    def _has_room(self, usable: Bools) -> bool:
        if self.width == 1:
            return bool(np.bincount(self.island, usable).max() >= self.units)
        places = np.bincount(self.pool.fabric.domain, usable) // self.width
        return bool(np.bincount(self._island_of_domain, places).max() >= self.units)

    def pools(self, idle: Bools, free: Bools) -> list[HostPool]:
        """The islands that hold it now, tightest first."""
        fabric, slots = with_free(self.pool.fabric, free), self.pool.slots
        slots = replace(slots, max_ranks=slots.max_ranks * (idle & self.can_use))
        found = []
        for hosts, room in roomy_islands(fabric, slots, self.island):
            if (is_full := (hosts >= 0).all(axis=1)).sum() >= self.units:
                places = {"hosts": hosts[is_full], "max_ranks": room[is_full]}
                found.append(replace(self.pool, fabric=fabric, slots=slots, **places))  # type: ignore[arg-type]
        return sorted(found, key=lambda pool: len(pool.max_ranks))

    def spares(self, old: Placement, failed: int, idle: Bools) -> Ints:
        """The hosts that could stand in for a failed one, in name order."""
        able = idle & self.can_use & (self.island == self.island[failed])
        if self.width > 1:
            able &= old.fabric.domain == old.fabric.domain[failed]
        able[old.host] = False
        return np.flatnonzero(able)

    def moved(self, old: Placement, failed: int, spare: int) -> Placement | None:
        """With the failed host's ranks on the spare; None if that breaks a hard rule."""
        fabric, slots, moves = self.pool.fabric, self.pool.slots, old.host == failed
        host = np.where(moves, spare, old.host)
        gpu = gpus_for_ranks(fabric, slots, host[slots.position_of_rank == 0], old.rail)
        new = Placement(fabric, host, np.where(moves, gpu, old.gpu))
        return new if _is_valid(self.workload, new) else None


def find_gang(workload: Workload, fabric: Fabric) -> PreparedJob | None:
    """None if the hard rules cannot hold even on the empty cluster."""
    try:
        pool = fitting_pools(workload, fabric, Rules(), seed=0)[0]
    except DoesNotFitError:
        return None
    example = next(each for each in first_tries(pool) if _is_valid(workload, each))
    can_use = pool.slots.max_ranks >= pool.slots.sizes.max()
    return PreparedJob(workload, pool, example, can_use, island_options(fabric)[0])


def _is_valid(workload: Workload, placement: Placement) -> bool:
    return not breaches(find_paths(workload, placement), Rules())
