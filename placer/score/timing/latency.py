"""The part of a collective's time that does not grow with its bytes."""

import math

from placer.fabric.graph import Fabric
from placer.score.links.loads import nic_rate
from placer.workload.traffic.collectives import Operation


def call_latency(
    fabric: Fabric, operation: Operation, members: int, local: int, size: float
) -> float:
    """Return the seconds beyond a ring's wire time, with `local` members per NVLink domain."""
    constants, domains = fabric.calibration, math.ceil(members / local)
    inside, between = constants.nvlink_hop_us * 1e-6, constants.network_hop_us * 1e-6
    if operation in ("send", "shift", "all_to_all"):
        return between if domains > 1 else inside
    crossings = domains if domains > 1 else 0
    # A pass has one hop fewer than the ring, and a pipelined ring hides all but one pass.
    ring = (members - 1) / members * (crossings * between + (members - crossings) * inside)
    if operation != "all_reduce":
        return ring
    if not crossings:
        return 2 * ring
    # NCCL's two trees have few hops, but each domain sends 2 x size, not 2 x size x (n - 1) / n.
    nics = min(local, fabric.nic_leaf.shape[1] * fabric.domain_gpus // fabric.gpus_per_host)
    tree = (local - 1) * inside + math.ceil(math.log2(domains)) * between
    return 2 * min(ring, tree + size / members / (nics * nic_rate(fabric)))
