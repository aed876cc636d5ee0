"""The port-by-port table of a fabric: a row for each cable."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from placer.arrays import Bools, Ints, occurrence
from placer.errors import InputError, quoted
from placer.fabric.design.cables import has_assumed_host_cables, host_cables, switch_ports
from placer.fabric.graph import Fabric
from placer.fabric.switches import Switches

_MIXED = -1


def cabling_table(fabric: Fabric) -> pd.DataFrame:
    """Hosts' cables, then those between switches, tier by tier. `tier` is the upper end's."""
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
    uplink = _first_uplinks(fabric, upper)[wires.lower[by_lower]] + occurrence(
        wires.lower[by_lower]
    )
    rail = fabric.nic_rail[hosts.host, hosts.nic]
    host_is_up = fabric.nic_up[hosts.host, hosts.nic] & switches.switch_is_up[hosts.leaf]
    is_assumed = np.array([link.assumed for link in fabric.description.links], dtype=np.bool_)

    def column(of_hosts: NDArray[Any], of_switches: NDArray[Any]) -> NDArray[Any]:
        return np.take(np.concatenate([of_hosts, of_switches]), order)

    def label(of_hosts: Ints) -> "pd.arrays.IntegerArray":
        values = column(of_hosts, _served(wires, hosts.leaf, of_hosts)[wires.lower])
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
            "assumed": column(
                np.full(len(rail), has_assumed_host_cables(fabric)),
                is_assumed[switches.link_of_cable],
            ),
            "state": column(
                np.where(host_is_up, "active", "failed"),
                np.select(
                    [switches.cable_forwards, _is_sound(switches)], ["active", "standby"], "failed"
                ),
            ),
        }
    )


def _first_uplinks(fabric: Fabric, upper: Ints) -> Ints:
    """Uplinks take a switch's last ports, so that they stay put when hosts are added."""
    ports = switch_ports(fabric)
    down, up = (
        np.bincount(e, minlength=len(ports)) for e in (upper, fabric.switches.physical.lower)
    )
    first: Ints = np.maximum(down, ports - up) + 1
    return first


def _nic_ports(fabric: Fabric) -> list[str]:
    host = fabric.description.host
    nics = list(host.nic_names)
    if len(set(nics)) < host.nic_count:
        nics = [f"nic{nic}" for nic in range(host.nic_count)]
    ports = [
        nic + f"/{plane + 1}" * (host.nic_ports > 1)
        for nic in nics
        for plane in range(host.nic_ports)
    ]
    return ports * len(fabric.hosts)


def _served(wires: Switches, leaf: Ints, labels: Ints) -> Ints:
    """For each switch, the label that all NICs below it have, or _MIXED."""
    low, high = np.full(len(wires.names), labels.max() + 1), np.full(len(wires.names), -1)
    for extreme, pick in ((low, np.minimum), (high, np.maximum)):
        pick.at(extreme, leaf, labels)
        for _ in range(wires.tiers - 1):
            pick.at(extreme, wires.upper, extreme[wires.lower])
    return np.where(low == high, low, _MIXED)


def _is_sound(switches: Switches) -> Bools:
    """Whether neither a cable nor a switch at its ends has failed."""
    wires = switches.physical
    is_sound: Bools = switches.switch_is_up[wires.lower] & switches.switch_is_up[wires.upper]
    is_sound[list(switches.down_cables)] = False
    return is_sound


def cabling_assumptions(fabric: Fabric) -> list[str]:
    return [
        "Port numbers are placer's own, not read from the switches: from 1, downlinks first, "
        "and each lane of a split port counts as a port.",
        *fabric.assumptions,
    ]
