"""The port-by-port table of a fabric: a row for each cable."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from placer.arrays import Ints, occurrence
from placer.errors import InputError, quoted
from placer.fabric.design.cables import host_cables, switch_ports
from placer.fabric.graph import Fabric
from placer.fabric.switches import Switches

_MIXED = -1


def cabling_table(fabric: Fabric) -> pd.DataFrame:
    """List the hosts' cables, then those between switches, by the `tier` of their upper end."""
    hosts, switches = host_cables(fabric), fabric.switches
    wires = switches.physical
    name, uses = Counter(wires.names).most_common(1)[0]
    if uses > 1:
        raise InputError(
            f"{quoted(name)} names both a switch and a copy of another; rename the switch."
        )
    names = np.array(wires.names, dtype=object)
    upper = np.concatenate([hosts.leaf, wires.upper])
    # Ports follow the order of the devices at the other end, whatever the order of the links.
    by_lower = np.lexsort((wires.upper, wires.lower, wires.tier[wires.upper]))
    order = np.concatenate([np.arange(len(hosts.leaf)), len(hosts.leaf) + by_lower])
    lower = wires.lower[by_lower]
    uplink = _first_uplinks(fabric, upper)[lower] + occurrence(lower)
    rail = fabric.nic_rail[hosts.host, hosts.nic]
    host_is_up = fabric.nic_up[hosts.host, hosts.nic] & switches.switch_is_up[hosts.leaf]
    # A bare tree does not say where each NIC is cabled.
    host_is_assumed = np.full(len(rail), fabric.description.is_imported_tree)
    is_assumed = np.array([link.assumed for link in fabric.description.links], dtype=np.bool_)
    state = np.select(
        [switches.cable_forwards, switches.cable_works], ["active", "standby"], "failed"
    )

    def column(of_hosts: NDArray[Any], of_switches: NDArray[Any]) -> NDArray[Any]:
        return np.take(np.concatenate([of_hosts, of_switches]), order)

    def label(of_hosts: Ints) -> "pd.arrays.IntegerArray":
        values = column(of_hosts, _label_below(wires, hosts.leaf, of_hosts)[wires.lower])
        return pd.arrays.IntegerArray(values, values == _MIXED)

    return pd.DataFrame(
        {
            "lower_device": column(
                np.array(fabric.hosts, dtype=object)[hosts.host], names[wires.lower]
            ),
            "lower_port": [*_nic_ports(fabric), *map(str, uplink.tolist())],
            "upper_device": names[upper[order]],
            "upper_port": occurrence(upper[order]) + 1,
            "tier": wires.tier[upper[order]],
            "gbps": column(hosts.gbps, wires.gbps),
            "rail": label(rail),
            "plane": label(hosts.plane),
            "assumed": column(host_is_assumed, is_assumed[switches.link_of_cable]),
            "state": column(np.where(host_is_up, "active", "failed"), state),
        }
    )


def _first_uplinks(fabric: Fabric, upper: Ints) -> Ints:
    """Return each switch's first uplink port. Uplinks come last, so added hosts don't move them."""
    ports = switch_ports(fabric)
    down = np.bincount(upper, minlength=len(ports))
    up = np.bincount(fabric.switches.physical.lower, minlength=len(ports))
    first: Ints = np.maximum(down, ports - up) + 1
    return first


def _nic_ports(fabric: Fabric) -> list[str]:
    host = fabric.description.host
    nics = list(host.nic_names)
    if len(set(nics)) < host.nic_count:
        nics = [f"nic{nic}" for nic in range(host.nic_count)]
    ports = [
        f"{nic}/{plane + 1}" if host.nic_ports > 1 else nic
        for nic in nics
        for plane in range(host.nic_ports)
    ]
    return ports * len(fabric.hosts)


def _label_below(wires: Switches, leaf: Ints, labels: Ints) -> Ints:
    """Return, for each switch, the label that all NICs below it share, or _MIXED."""
    low, high = np.full(len(wires.names), labels.max() + 1), np.full(len(wires.names), -1)
    for extreme, pick in ((low, np.minimum), (high, np.maximum)):
        pick.at(extreme, leaf, labels)
        for _ in range(wires.tiers - 1):
            pick.at(extreme, wires.upper, extreme[wires.lower])
    return np.where(low == high, low, _MIXED)


def cabling_assumptions(fabric: Fabric) -> list[str]:
    return [
        "Port numbers are placer's own, not read from the switches: from 1, downlinks first, "
        "and each lane of a split port counts as a port.",
        *fabric.assumptions,
    ]
