"""Which GPU each rank runs on."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from placer.arrays import Ints, occurrence
from placer.errors import InputError, counted, quoted
from placer.fabric.graph import Fabric
from placer.files.text import PathLike


@dataclass(frozen=True, eq=False)
class Placement:
    """For each rank, an index into `fabric.hosts` and a GPU of that host."""

    fabric: Fabric
    host: Ints
    gpu: Ints

    def __repr__(self) -> str:
        return f"<Placement of {self.ranks:,} ranks on {self.fabric.name}>"

    @property
    def ranks(self) -> int:
        return len(self.host)

    @functools.cached_property
    def slots(self) -> list[tuple[str, tuple[int, ...]]]:
        """Each run of ranks that share a host: the host's name and their GPUs."""
        first = np.flatnonzero(np.diff(self.host, prepend=-1)).tolist()
        gpus = self.gpu.tolist()
        return [
            (self.fabric.hosts[self.host[start]], tuple(gpus[start:end]))
            for start, end in zip(first, [*first[1:], self.ranks], strict=True)
        ]

    @property
    def hosts(self) -> list[str]:
        """Host names in launch order."""
        return [name for name, _ in self.slots]

    @property
    def leaves_gpus_idle(self) -> bool:
        """Whether a host before the last has fewer ranks than GPUs."""
        return any(len(gpus) < self.fabric.gpus_per_host for _, gpus in self.slots[:-1])

    @property
    def domain(self) -> Ints:
        return self.fabric.domain[self.host]

    @property
    def rail(self) -> Ints:
        return self.fabric.gpu_rail[self.host, self.gpu]

    @property
    def wide_rail(self) -> Ints | None:
        """The rail of each rank's leaf, if leaves join several NICs of a host; otherwise None."""
        rail = self.fabric.leaf_rail[self.leaf]
        return rail if np.ptp(rail) and not np.array_equal(rail, self.rail) else None

    @property
    def leaf(self) -> Ints:
        return self.fabric.gpu_leaf[self.host, self.gpu]


def in_gpu_order(fabric: Fabric, host: Ints) -> Placement:
    """Place each host's ranks on its free GPUs in turn, as a launcher does."""
    free_first = np.argsort(~fabric.free, axis=1, kind="stable")
    return Placement(fabric, host, free_first[host, occurrence(host) % fabric.gpus_per_host])


def find_hosts(fabric: Fabric, names: Sequence[str], path: PathLike) -> Ints:
    found = {name: fabric.find_host(name) for name in dict.fromkeys(names)}
    if unknown := [name for name, host in found.items() if host is None]:
        raise InputError(
            f"{path} names {counted(len(unknown), 'host')} that {fabric.name} does not have, "
            f"first {quoted(unknown[0])}; its hosts are named like {fabric.hosts[0]}, so check "
            "--fabric."
        )
    return np.array([found[name] for name in names], dtype=np.int64)
