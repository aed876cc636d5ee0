"""Chooses GPUs for a job that needs only one host."""

import functools

import numpy as np

from placer.arrays import Bools, Ints
from placer.fabric.graph import Fabric
from placer.fabric.placement import Placement
from placer.solve.baselines import koordinator
from placer.solve.baselines.request import FreePlaceTree


def on_host(fabric: Fabric, host: int, free: Bools, gpus: int) -> Placement:
    """Choose GPUs whose own NIC works, under as few NICs and PCIe switches as possible."""
    nic = fabric.nearest_nic[host]
    usable = free[host] & fabric.nic_up[host, nic]
    if np.count_nonzero(usable) < gpus:
        usable = free[host]
    return Placement(fabric, np.full(gpus, host), _closest(usable.tobytes(), nic.tobytes(), gpus))


@functools.lru_cache(maxsize=4096)
def _closest(usable: bytes, nics: bytes, gpus: int) -> Ints:
    free = np.flatnonzero(np.frombuffer(usable, dtype=np.bool_))
    nic = np.frombuffer(nics, dtype=np.int64)[free]
    # NICs that share a PCIe switch or a socket differ only in their low bits.
    labels = nic >> np.arange(int(nic.max()).bit_length() + 1)[:, None]
    chosen = koordinator.choose(FreePlaceTree.of(free, labels), gpus)
    assert chosen is not None, "the host has enough free GPUs"
    chosen = np.sort(chosen)
    chosen.flags.writeable = False
    return chosen
