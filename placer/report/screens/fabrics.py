"""The screens of `fabric list`, `show` and `check`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from rich.console import Console

from placer.errors import counted
from placer.fabric.description import Description, Network
from placer.fabric.design.check import CablingFault
from placer.fabric.graph import Fabric
from placer.fabric.state.hostlist import compress
from placer.report.fabric_facts import fabric_facts, preset_facts
from placer.report.figures import shortened
from placer.report.screens.terminal import plain, print_list, print_table
from placer.score.scorer import tier_name

_FAULT_TITLES = {
    "down-switch": "Switches that are down",
    "down-cable": "Cables that are down",
    "swapped-rails": "Swapped rails",
    "missing-leaf": "Missing leaves",
    "down-nic": "NICs that are down",
    "uneven-uplinks": "Uneven uplinks",
    "slow-link": "Slow links",
    "island": "Islands",
}
_MOST_FAULTS_SHOWN = 20


def print_presets(console: Console, presets: Iterable[Description]) -> None:
    rows = [
        [
            facts["name"],
            f"{facts['gpus']:,}" if facts["gpus"] else "any",
            facts["routing"],
            facts["description"],
        ]
        for facts in map(preset_facts, presets)
    ]
    print_table(console, ["fabric", "GPUs", "routing", "wiring"], rows, words=(0, 2, 3))
    console.print(plain("\n`placer fabric show NAME` gives tiers, paths, sources and assumptions."))


def print_fabric(console: Console, fabric: Fabric, out: str | None = None) -> None:
    facts, switches = fabric_facts(fabric), fabric.switches
    names = compress(fabric.hosts)
    sizes = sorted(set(np.bincount(fabric.host_groups[0]).tolist()))
    spread = f"{sizes[0]} to " * (len(sizes) > 1) + counted(sizes[-1], "host")
    console.print(
        plain(
            f"{fabric.name}: {counted(facts['hosts'], 'host')}, {counted(facts['gpus'], 'GPU')}",
            "bold",
        )
    )
    for line in (
        f"Hosts: {shortened(names)}",
        f"Free: {counted(facts['free_gpus'], 'GPU')} on {counted(facts['free_hosts'], 'host')}",
        f"{counted(facts['leaf_groups'], 'leaf group')} of {spread}, in "
        f"{counted(facts['islands'], 'island')}; up to {fabric.domain_gpus} GPUs share NVLink",
        _routing_in_words(fabric.network, facts["planes"]),
        f"Congestion control: {fabric.network.congestion_control or 'not named'}; "
        f"efficiency {fabric.network.efficiency:g}\n",
    ):
        console.print(plain(line))
    rows = []
    for tier, ratio in enumerate([*facts["oversubscription"], None]):
        listed = sum(facts["switches"][tier : tier + 1])
        rising = switches.tier[switches.lower] == tier
        terabits = (switches.cables * switches.gbps)[rising].sum() / 1e3
        rows.append(
            [
                tier_name(tier),
                *[f"{listed:,}"] * bool(fabric.listed),
                f"{switches.copies[switches.tier == tier].sum():,}",
                f"{switches.cables[rising].sum():,}",
                f"{terabits:.2g}" if 0 < terabits < 1 else f"{terabits:,.1f}",
                f"{ratio:.4g}:1" if ratio else "-",
            ]
        )
    counts = ["listed", "assumed switches"] if fabric.listed else ["switches"]
    print_table(console, ["tier", *counts, "cables up", "Tb/s up", "down:up"], rows)
    _print_paths(console, facts["paths"])
    print_list(console, "Sources", facts["sources"])
    print_list(console, "Assumed", fabric.assumptions)
    if out:
        busy = "" if fabric.free.all() else ", which does not record what is free"
        console.print(plain(f"\nWrote {out}{busy}"))


def _routing_in_words(network: Network, planes: int) -> str:
    return (
        f"Routing: {network.routing}, {counted(network.channels, 'channel')} of "
        f"{counted(network.qps, 'queue pair')}, {counted(planes, 'plane')} per NIC"
        + "; changes rails over NVLink"
        * network.relay
    )


def _print_paths(console: Console, paths: Sequence[dict[str, Any]]) -> None:
    rows = [
        [
            path["destination"],
            path["rails"],
            "no path" if path["tier"] is None else tier_name(path["tier"]),
            str(path["hops"] or "-"),
            f"{path['paths']:,}",
        ]
        for path in paths
    ]
    if rows:
        console.print()
        titles = [f"from NIC {paths[0]['source']} to", "rail", "meet at", "hops", "paths"]
        print_table(console, titles, rows, words=(0, 1, 2))


def print_faults(console: Console, fabric: Fabric, faults: Sequence[CablingFault]) -> None:
    verdict = counted(len(faults), "fault") if faults else "no faults found"
    console.print(plain(f"{fabric.name}: {verdict}", "bold"))
    by_kind = defaultdict(list)
    for fault in faults:
        by_kind[fault.kind].append(fault.message)
    for kind, title in _FAULT_TITLES.items():
        messages = by_kind[kind]
        if (more := len(messages) - _MOST_FAULTS_SHOWN) > 0:
            messages[_MOST_FAULTS_SHOWN:] = [f"And {more:,} more, which --json lists."]
        print_list(console, title, messages)
    if any(link.assumed for link in fabric.description.links):
        console.print(plain("\nCables that placer only assumed were not checked."))
    print_list(console, "Assumed", fabric.assumptions)
