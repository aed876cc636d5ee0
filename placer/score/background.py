"""Other jobs on a fabric: the GPUs that they hold, and the share of each link that they use."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from placer.arrays import Floats, Ints
from placer.errors import InputError, counted, some
from placer.fabric.graph import Fabric
from placer.fabric.placement import Placement
from placer.files.documents import Schema
from placer.score.links.loads import BYTES_PER_GIGABIT, phase_loads, step_bytes
from placer.score.links.paths import find_paths
from placer.workload.workload import Workload

BACKGROUND_ASSUMPTION = (
    "Background jobs are not in step with this one: each loads a link by its bytes per step over "
    "its step time, and a link whose mean load is s runs at 1 / (1 + s) of its speed."
)


@dataclass(frozen=True, eq=False)
class Neighbour:
    """Another job. Its hosts go by name, so that it can be laid on any fabric that has them."""

    name: str
    workload: Workload
    slots: tuple[tuple[str, tuple[int, ...]], ...]
    spares: tuple[str, ...]
    seconds: float  # of a step, as its own plan predicted

    @property
    def hosts(self) -> list[str]:
        return [*(host for host, _ in self.slots), *self.spares]

    def placed_on(self, fabric: Fabric) -> Placement:
        gpu = np.array([gpu for _, gpus in self.slots for gpu in gpus])
        if gpu.max() >= fabric.gpus_per_host:
            raise InputError(
                f"--background {self.name} uses GPU {gpu.max()}, but a host of {fabric.name} has "
                f"{fabric.gpus_per_host}; plan both jobs on the same cluster."
            )
        hosts = self.find_hosts(fabric)[: len(self.slots)]
        return Placement(fabric, np.repeat(hosts, [len(gpus) for _, gpus in self.slots]), gpu)

    def find_hosts(self, fabric: Fabric) -> Ints:
        found = list(map(fabric.find_host, self.hosts))
        if unknown := [name for name, at in zip(self.hosts, found, strict=True) if at is None]:
            raise InputError(
                f"--background {self.name} uses {counted(len(unknown), 'host')} that {fabric.name} "
                f"does not have ({some(unknown)}); plan both jobs on the same --fabric."
            )
        return np.array(found, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class SharedFabric(Fabric):
    """A fabric that knows the jobs behind its `background`, to save them and to reroute them."""

    neighbours: tuple[Neighbour, ...] = ()


class Background(Schema):
    """The other jobs, for a report."""

    plans: tuple[str, ...]
    gpus: int
    busiest_link_share: float


def neighbours_of(fabric: Fabric) -> tuple[Neighbour, ...]:
    return fabric.neighbours if isinstance(fabric, SharedFabric) else ()


def background_of(fabric: Fabric) -> Background | None:
    if not (neighbours := neighbours_of(fabric)) or fabric.background is None:
        return None
    return Background(
        plans=tuple(job.name for job in neighbours),
        gpus=sum(job.workload.ranks for job in neighbours),
        busiest_link_share=fabric.background.max(initial=0),
    )


def with_neighbours(fabric: Fabric, added: Sequence[Neighbour] = ()) -> Fabric:
    """Return the fabric with these jobs on it too. Those it had are routed again."""
    known = neighbours_of(fabric)
    jobs = (*known, *(job for job in added if all(job.slots != old.slots for old in known)))
    if not jobs:
        return fabric
    placements = [job.placed_on(fabric) for job in jobs]
    free = fabric.free.copy()
    for at, (job, placement) in enumerate(zip(jobs, placements, strict=True)):
        refuse_overlap(placement, f"--background {job.name}", jobs[:at])
        free[placement.host, placement.gpu] = False
        free[job.find_hosts(fabric)[len(job.slots) :]] = False
    taken = int(np.count_nonzero(fabric.free.any(axis=1) & ~free.any(axis=1)))
    shares = [_shares(job, placement) for job, placement in zip(jobs, placements, strict=True)]
    ruled_out = fabric.ruled_out
    if taken:
        ruled_out += (("held by --background", taken),)
    plain = {field.name: getattr(fabric, field.name) for field in fields(Fabric)}
    shared = SharedFabric(**plain, neighbours=jobs)
    return replace(shared, free=free, background=np.sum(shares, axis=0), ruled_out=ruled_out)


def refuse_overlap(placement: Placement, whose: str, others: Sequence[Neighbour]) -> None:
    fabric = placement.fabric
    for other in others:
        theirs, is_theirs = other.placed_on(fabric), np.zeros_like(fabric.free)
        is_theirs[theirs.host, theirs.gpu] = True
        if (shared := is_theirs[placement.host, placement.gpu]).any():
            rank = shared.argmax()
            raise InputError(
                f"{whose} and --background {other.name} both use "
                f"{counted(int(shared.sum()), 'GPU')}, first {fabric.hosts[placement.host[rank]]} "
                f"GPU {placement.gpu[rank]}; plan the later job with the earlier as --background."
            )


def _shares(job: Neighbour, placement: Placement) -> Floats:
    """Return the job's mean rate over each link's live capacity: up, then down."""
    fabric, switches = placement.fabric, placement.fabric.switches
    sent = step_bytes(fabric, phase_loads(find_paths(job.workload, placement))).reshape(2, -1)
    rate = switches.live_cables * switches.gbps * BYTES_PER_GIGABIT * fabric.line_share
    # A job that this fabric holds up cannot do more than never pause.
    return np.divide(sent, np.maximum(rate * job.seconds, sent), out=sent, where=sent > 0)
