"""Turns a sized network into a fabric that can be priced, saved and planned on."""

import itertools
from collections.abc import Iterator

from placer.errors import counted
from placer.fabric.description import (
    MADE_UP_NAMES,
    Description,
    Hosts,
    Link,
    Network,
    Switch,
    ratios_in_words,
)
from placer.fabric.design.bill import Bill


def wire_bill(bill: Bill) -> Description:
    """Describe a sized fabric switch by switch: leaves first, then each network's upper tiers."""
    needs, leaf = bill.needs, bill.tiers[0]
    # Switch.ports counts each lane of a split port.
    leaf_ports = (needs.radix - leaf.up) * needs.split + leaf.up
    networks = [_leaves(bill, network) for network in range(bill.networks)]
    switches = [Switch(name=name, ports=leaf_ports) for leaves in networks for name in leaves]
    links: list[Link] = []
    for network, leaves in enumerate(networks):
        for switch, below, cables in _upper_tiers(bill, leaves, _suffix(bill, network)):
            switches.append(switch)
            links += [
                Link(lower=lower, upper=switch.name, cables=cables, gbps=needs.uplink_gbps)
                for lower in below
            ]
    wiring = "rail-only" if needs.rail_only else "clos"
    return Description(
        name=f"{wiring}-{needs.hosts * needs.gpus_per_host}",
        description=f"{counted(len(bill.tiers), 'tier')} of {needs.radix}-port switches",
        assumptions=tuple(_assumptions(bill)),
        host=needs.host,
        network=Network(relay=True) if needs.rail_only else Network(),
        switches=tuple(switches),
        links=tuple(links),
        hosts=tuple(_hosts(bill, networks)),
    )


def _suffix(bill: Bill, network: int) -> str:
    return f"-rail{network}" if bill.networks > 1 else ""


def _leaves(bill: Bill, network: int) -> list[str]:
    rails = bill.group_leaves
    return [
        f"leaf{group}" + (f"-rail{rail}" if rails > 1 else _suffix(bill, network))
        for group in range(bill.tiers[0].switches // rails)
        for rail in range(rails)
    ]


def _upper_tiers(
    bill: Bill, leaves: list[str], suffix: str
) -> Iterator[tuple[Switch, list[str], int]]:
    """Yield each switch entry, the entries below it, and the cables from each of those."""
    if len(bill.tiers) == 1:
        return
    radix, uplinks, top = bill.needs.radix, bill.tiers[0].up, bill.tiers[-1]
    name, below = "spine", leaves
    if len(bill.tiers) == 3:
        name, below, size = "core", [], bill.tiers[1].down
        for pod, first in enumerate(range(0, len(leaves), size)):
            below.append(f"pod{pod}{suffix}")
            spines = Switch(name=below[-1], copies=uplinks, ports=radix)
            yield spines, leaves[first : first + size], uplinks
    # Copies are wired alike, so those that take one cable fewer need an entry of their own.
    each, fuller = divmod(top.cables_below // len(below), top.switches)
    kinds = [("-a", fuller, each + 1), ("-b", top.switches - fuller, each)]
    for letter, copies, cables in kinds if fuller else [("", top.switches, each)]:
        switch = Switch(name=name + letter + suffix, copies=copies, ports=radix)
        yield switch, below, copies * cables


def _hosts(bill: Bill, networks: list[list[str]]) -> Iterator[Hosts]:
    needs, size = bill.needs, bill.needs.hosts_per_domain
    digits = max(4, len(str(needs.hosts - 1)))

    def wiring(host: int) -> tuple[list[str], str | None]:
        domain, place = divmod(host, size)
        if needs.rail_only:
            rails = bill.networks // size
            mine = networks[place * rails : (place + 1) * rails]
            leaves = [network[domain // bill.group_hosts] for network in mine]
        else:
            first = host // bill.group_hosts * bill.group_leaves
            leaves = networks[0][first : first + bill.group_leaves]
        return leaves, f"domain{domain}" if size > 1 else None

    for (leaves, domain), run in itertools.groupby(range(needs.hosts), wiring):
        first, *rest = (f"{host:0{digits}}" for host in run)
        names = f"gpu[{first}-{rest[-1]}]" if rest else f"gpu{first}"
        yield Hosts(names=names, leaves=tuple(leaves), domain=domain)


def _assumptions(bill: Bill) -> Iterator[str]:
    needs, tiers = bill.needs, bill.tiers
    gpus, size = needs.hosts * needs.gpus_per_host, needs.hosts_per_domain
    yield (
        f"A host has {counted(needs.gpus_per_host, 'GPU')} and "
        f"{counted(needs.host.nic_count, 'NIC')} of {needs.nic_gbps:g} Gb/s; {MADE_UP_NAMES}."
    )
    if gpus > needs.gpus:
        whole = "NVLink domains" if size > 1 else "hosts"
        yield f"--gpus {needs.gpus} is rounded up to {gpus:,}, to fill whole {whole}."
    if needs.split > 1:
        yield f"A leaf's {needs.port_gbps:g} Gb/s port is split among {needs.split} NICs."
    if bill.networks > 1:
        yield (
            f"The {bill.networks:,} rails of an NVLink domain are separate networks that share no "
            "switch; traffic changes rails over NVLink."
        )
    if set(needs.oversubscription[len(tiers) - 1 :]) - {1}:
        asked = ratios_in_words(needs.oversubscription, len(needs.oversubscription) + 1)
        yield f"The top tier has no uplinks, so not all of --oversubscription ({asked}) applies."
    if len(tiers) == 1:
        return
    if size > 1 and not needs.rail_only and bill.group_hosts % size == 0:
        yield f"A leaf group takes whole NVLink domains: {counted(bill.group_hosts, 'host')}."
    oversized = ("leaf group has the uplinks", "pod has the spines")
    for tier, words in zip(tiers[:-1], oversized, strict=False):
        if tier.cables_below < tier.switches * tier.down:
            yield f"The last {words} of a full one, though it is partly filled."
    yield "No ports are kept for storage, management or spares."
