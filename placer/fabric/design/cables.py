"""Every cable of a fabric, those of its hosts included."""

from dataclasses import dataclass

import numpy as np

from placer.arrays import Floats, Ints, starts
from placer.fabric.graph import Fabric
from placer.fabric.state.hostlist import expand_hosts
from placer.limits import MAX_CABLES, MAX_GPUS, check_fabric_size


@dataclass(frozen=True, eq=False)
class HostCables:
    """A cable for each port of each NIC, in order of host, NIC and plane."""

    host: Ints
    nic: Ints
    plane: Ints
    leaf: Ints  # a physical switch
    gbps: Floats


def host_cables(fabric: Fabric) -> HostCables:
    planes = fabric.description.host.nic_ports
    check_fabric_size(fabric.nic_leaf.size * planes, MAX_CABLES, "cables")
    host, nic, plane = np.indices((*fabric.nic_leaf.shape, planes), dtype=np.int64).reshape(3, -1)
    leaf = starts(fabric.switches.copies)[fabric.nic_leaf[host, nic]] + plane
    return HostCables(host, nic, plane, leaf, _nic_gbps(fabric)[host, nic] / planes)


def _nic_gbps(fabric: Fabric) -> Floats:
    gbps = np.full(fabric.nic_leaf.shape, fabric.description.host.nic_gbps, dtype=np.float64)
    for entry in fabric.description.hosts:
        if entry.nic_gbps:
            hosts = [fabric.host_index[name] for name in expand_hosts(entry.names, MAX_GPUS)]
            gbps[hosts] = entry.nic_gbps
    return gbps


def has_assumed_cabling(fabric: Fabric) -> bool:
    """Return whether placer made up some cables, because the source gave none."""
    return fabric.description.is_imported_tree or any(x.assumed for x in fabric.description.links)


def switch_ports(fabric: Fabric) -> Ints:
    """Return the port count that the file gives each physical switch, or 0 where it gives none."""
    ports = np.array([switch.ports or 0 for switch in fabric.description.switches])
    return ports[fabric.switches.entry_of_switch]
