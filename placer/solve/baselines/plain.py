"""The cluster as a job meets it without placer: whole hosts, and their GPUs in the usual order."""

import numpy as np

from placer.arrays import Ints
from placer.errors import DoesNotFitError
from placer.fabric.graph import Fabric
from placer.fabric.placement import Placement, in_gpu_order
from placer.solve.problem.host_pool import HostPool, roomy_islands
from placer.solve.problem.link_strain import island_options
from placer.solve.problem.slots import Slots
from placer.workload.workload import Workload


class PlainPool(HostPool):
    """A place is one host. Nothing keeps a group in its rack, or a ring on its rail."""

    def in_places(self, place_of_unit: Ints) -> Placement:
        return in_gpu_order(self.fabric, self.hosts[place_of_unit, 0][self.slots.slot_of_rank])


def plain_pools(workload: Workload, fabric: Fabric, sizes: Ints) -> list[HostPool]:
    """Return the islands that have hosts for slots of these sizes, tightest first."""
    room = np.minimum(fabric.free.sum(axis=1), sizes.max())
    slots = Slots(sizes, np.arange(len(sizes)), (), room)
    rail = fabric.gpu_rail[room.argmax(), slots.position_of_rank]
    for labels in island_options(fabric):
        if islands := sorted(roomy_islands(fabric, slots, labels), key=lambda x: len(x[1])):
            return PlainPool.on_islands(workload, fabric, slots, rail, islands)
    raise DoesNotFitError(f"{fabric.name} has too few free hosts for this job; plan it again.")
