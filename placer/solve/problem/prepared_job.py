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
from placer.solve.problem.fitting import breaches, first_tries, fitting_sites
from placer.solve.problem.host_pool import Site, roomy_islands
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
class Gang:
    """A gang starts on idle hosts, those with no other job. Any that it can use are alike."""

    workload: Workload
    site: Site  # on the empty cluster
    example: Placement  # there, and valid
    can_use: Bools  # for each host
    island: Ints  # for each host

    @functools.cached_property
    def units(self) -> int:
        return len(self.site.traffic.need)

    @functools.cached_property
    def width(self) -> int:
        """The hosts of one unit, which must share an NVLink domain."""
        return int(np.bincount(self.site.slots.unit).max())

    @functools.cached_property
    def is_pinned(self) -> bool:
        """Whether it needs damaged or unequal hosts, so that only `example` is known to work."""
        return not (self.site.slots.is_healthy and self._has_room(self.can_use))

    @functools.cached_property
    def _island_of_domain(self) -> Ints:
        return self.island[np.unique(self.site.fabric.domain, return_index=True)[1]]

    def fits(self, idle: Bools) -> bool:
        if self.is_pinned:
            return bool(idle[self.example.host].all())
        return self._has_room(idle & self.can_use)

    def _has_room(self, usable: Bools) -> bool:
        if self.width == 1:
            return bool(np.bincount(self.island, usable).max() >= self.units)
        places = np.bincount(self.site.fabric.domain, usable) // self.width
        return bool(np.bincount(self._island_of_domain, places).max() >= self.units)

    def sites(self, idle: Bools, free: Bools) -> list[Site]:
        """The islands that hold it now, tightest first."""
        fabric, slots = with_free(self.site.fabric, free), self.site.slots
        slots = replace(slots, room=slots.room * (idle & self.can_use))
        found = []
        for hosts, room in roomy_islands(fabric, slots, self.island):
            if (is_full := (hosts >= 0).all(axis=1)).sum() >= self.units:
                places = {"hosts": hosts[is_full], "room": room[is_full]}
                found.append(replace(self.site, fabric=fabric, slots=slots, **places))  # type: ignore[arg-type]
        return sorted(found, key=lambda site: len(site.room))

    def spares(self, old: Placement, failed: int, idle: Bools) -> Ints:
        """The hosts that could stand in for a failed one, in name order."""
        able = idle & self.can_use & (self.island == self.island[failed])
        if self.width > 1:
            able &= old.fabric.domain == old.fabric.domain[failed]
        able[old.host] = False
        return np.flatnonzero(able)

    def moved(self, old: Placement, failed: int, spare: int) -> Placement | None:
        """With the failed host's ranks on the spare; None if that breaks a hard rule."""
        fabric, slots, moves = self.site.fabric, self.site.slots, old.host == failed
        host = np.where(moves, spare, old.host)
        gpu = gpus_for_ranks(fabric, slots, host[slots.position_of_rank == 0], old.rail)
        new = Placement(fabric, host, np.where(moves, gpu, old.gpu))
        return new if _is_valid(self.workload, new) else None


def find_gang(workload: Workload, fabric: Fabric) -> Gang | None:
    """None if the hard rules cannot hold even on the empty cluster."""
    try:
        site = fitting_sites(workload, fabric, Rules(), seed=0)[0]
    except DoesNotFitError:
        return None
    example = next(each for each in first_tries(site) if _is_valid(workload, each))
    can_use = site.slots.room >= site.slots.sizes.max()
    return Gang(workload, site, example, can_use, island_options(fabric)[0])


def _is_valid(workload: Workload, placement: Placement) -> bool:
    return not breaches(find_paths(workload, placement), Rules())
