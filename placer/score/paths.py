"""Where each entry of a traffic matrix enters and leaves the network."""

from dataclasses import dataclass

import numpy as np

from placer.arrays import Bools, Ints
from placer.fabric.placement import Placement
from placer.fabric.routing import NO_ROUTE
from placer.score.relays import take_relays
from placer.workload.matrix import KINDS, Traffic
from placer.workload.workload import Workload

NVLINK = -1  # the tier of an entry that stays inside its NVLink domain
_SEND_RECEIVE_KINDS = ("ep", "pp", "cp")


@dataclass(frozen=True, eq=False)
class Paths:
    """One element per entry of `traffic`."""

    placement: Placement
    traffic: Traffic
    # The GPUs whose NICs are used, numbered through the fabric; after a relay, not the ranks' own.
    sender: Ints
    receiver: Ints
    src_leaf: Ints
    dst_leaf: Ints
    tier: Ints  # the highest reached, or NVLINK, or NO_ROUTE

    @property
    def stops_job(self) -> bool:
        return bool((self.tier == NO_ROUTE).any())

    @property
    def on_network(self) -> Bools:
        return (self.tier > NVLINK) & (self.tier < NO_ROUTE)

    @property
    def crosses_rails(self) -> Bools:
        rail = self.placement.fabric.gpu_rail.ravel()
        return np.where(rail[self.sender] == rail[self.receiver], False, self.on_network)

    @property
    def tier_bytes(self) -> float:
        return float(np.sum(self.traffic.bytes * self.tier, where=self.on_network))


def find_paths(workload: Workload, placement: Placement) -> Paths:
    """Lay a workload's traffic on a placement."""
    fabric, domain = placement.fabric, placement.domain
    traffic = workload.traffic_on(domain, placement.rail)
    remote = domain[traffic.src] != domain[traffic.dst]
    relays = remote & has_relay(traffic, placement.host, placement.gpu)
    first_gpu, leaf = placement.host * fabric.gpus_per_host, fabric.gpu_leaf.ravel()
    sender = first_gpu[traffic.src] + placement.gpu[np.where(relays, traffic.dst, traffic.src)]
    receiver = (first_gpu + placement.gpu)[traffic.dst]
    tier = np.where(remote, fabric.router.climb(leaf[sender], leaf[receiver]), NVLINK)
    if fabric.network.relay:
        take_relays(placement, traffic.phase, sender, receiver, tier)
    return Paths(placement, traffic, sender, receiver, leaf[sender], leaf[receiver], tier)


def has_relay(traffic: Traffic, host: Ints, gpu: Ints) -> Bools:
    """NCCL's PXN: the source's host has a member of its group on the destination's GPU index."""
    found = np.zeros(len(traffic.src), dtype=np.bool_)
    differs = gpu[traffic.src] != gpu[traffic.dst]
    for kind in _SEND_RECEIVE_KINDS:
        entries = np.flatnonzero(differs & (traffic.kind == KINDS.index(kind)))
        if len(entries):
            group, src = traffic.group_of_rank[kind], traffic.src[entries]
            group_on = np.full((host.max() + 1, gpu.max() + 1), -1)
            group_on[host, gpu] = group
            found[entries] = group_on[host[src], gpu[traffic.dst[entries]]] == group[src]
    return found
