"""Gives cables to a site's switch tree, which says only what is under what."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from placer.errors import InputError, counted, quoted
from placer.fabric.description import (
    MIN_GBPS,
    Description,
    FabricOptions,
    Hosts,
    HostType,
    Link,
    ListedCabling,
    Network,
    SiteScheduler,
    Switch,
    check_host_count,
    check_rails,
    ratio_at,
    ratios_in_words,
)
from placer.fabric.state.hostlist import compress
from placer.fabric.switches import Parents, tiers_of
from placer.limits import MAX_CABLES, MAX_LEAVES, MAX_NAME_LENGTH, check_fabric_size

_ROOT = "assumed root"
_RACK_GPUS = 72


@dataclass
class SwitchTree:
    """The hosts under each leaf, and the switches under each other switch."""

    hosts: dict[str, list[str]]
    children: dict[str, list[str]]
    domains: dict[str, str] = field(default_factory=dict)  # by host
    host: HostType = field(default_factory=HostType)
    notes: list[str] = field(default_factory=list)
    # Whether hosts can reach each other even where the source shows no switch above them all.
    is_connected: bool = False
    leaves_are_blocks: bool = False
    scheduler: SiteScheduler | None = None

    def parents(self) -> Parents:
        parents: dict[str, dict[str, None]] = {name: {} for name in (*self.hosts, *self.children)}
        for upper, below in self.children.items():
            for lower in below:
                parents.setdefault(lower, {})[upper] = None
        return parents

    def rack_hosts(self, host: HostType) -> int | None:
        """Return the number of hosts in an NVL72 rack, if each leaf could be one."""
        most = max((len(set(names)) for names in self.hosts.values()), default=0)
        size = _RACK_GPUS // host.gpus
        return size if 1 < most <= size and not self.domains else None

    def counts(self) -> ListedCabling:
        """Count the switches in each tier, and the links from parent to child."""
        parents = self.parents()
        return ListedCabling.from_tiers(tiers_of(parents).values(), sum(map(len, parents.values())))


def tree_from_paths(paths: Mapping[str, tuple[str, ...]]) -> SwitchTree:
    """Build a tree from the switches above each host, widest first. Each is named by its path."""
    hosts = defaultdict(list)
    for host, path in paths.items():
        hosts[path].append(host)
    children: dict[str, dict[str, None]] = defaultdict(dict)
    leaves = {}
    for path in sorted(hosts):
        # Escaping keeps a/b under c apart from a under b/c.
        parts = [part.replace("/", "%2F") for part in path]
        names = ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
        leaves[names[-1]] = hosts[path]
        for upper, lower in itertools.pairwise(names):
            children[upper][lower] = None
    return SwitchTree(
        leaves, {name: list(below) for name, below in children.items()}, is_connected=True
    )


def _under_one_root(tree: SwitchTree) -> SwitchTree:
    below = {child for children in tree.children.values() for child in children}
    tops = [name for name in (*tree.hosts, *tree.children) if name not in below]
    if len(tops) == 1 or not tree.is_connected:
        return tree
    note = f"No listed switch is above all hosts; one more tier joins the {len(tops):,} parts."
    return replace(tree, children=tree.children | {_ROOT: tops}, notes=[*tree.notes, note])


def _with_domains(tree: SwitchTree, size: int | None) -> SwitchTree:
    """Make each leaf an NVLink domain, as in an NVL72 system, if --hosts-per-domain is given."""
    if size is None and tree.leaves_are_blocks:
        note = (
            "NVLink ends at the host; if the blocks are NVL72 racks, add --hosts-per-domain 18 "
            "--gpus-per-host 4 --gpu gb200."
        )
        return replace(tree, notes=[*tree.notes, note])
    if size is None:
        return tree
    if tree.domains:
        raise InputError("the file gives the NVLink domains; leave out --hosts-per-domain.")
    if size == 1:
        return tree
    for leaf, names in tree.hosts.items():
        if (count := len(set(names))) > size:
            raise InputError(
                f"{quoted(leaf)} has {count:,} hosts, and nothing says which {size} share NVLink; "
                "raise or leave out --hosts-per-domain."
            )
    domains = {name: leaf for leaf, names in tree.hosts.items() for name in names}
    note = f"The hosts of each {'block' if tree.leaves_are_blocks else 'leaf'} share NVLink."
    return replace(tree, domains=domains, notes=[*tree.notes, note])


def _check(tree: SwitchTree, host: HostType) -> None:
    hosts = len(set(itertools.chain.from_iterable(tree.hosts.values())))
    if not hosts:
        raise InputError("no switch has any hosts; check that the file is complete.")
    check_host_count(hosts, host)
    for name in (*tree.hosts, *tree.children, *tree.domains.values()):
        if len(name) > 2 * MAX_NAME_LENGTH - 10 or not name.isprintable() or name != name.strip():
            raise InputError(f"the name {quoted(name)} is too long or not plain text; correct it.")


def wire_tree(
    tree: SwitchTree, name: str, host: HostType, network: Network, options: FabricOptions
) -> Description:
    """Turn a tree into a full description, with the default cabling or that of the flags."""
    _check(tree, host)
    listed = tree.counts()
    tree = _with_domains(_under_one_root(tree), options.hosts_per_domain)
    rails = options.rails or 1
    check_rails(rails, host)
    check_fabric_size(len(tree.hosts) * rails, MAX_LEAVES, "leaves")
    leaves_of: dict[str, list[str]] = defaultdict(list)
    for leaf, names in tree.hosts.items():
        for host_name in dict.fromkeys(names):
            leaves_of[host_name].append(leaf)
    alike: dict[tuple[tuple[str, ...], str | None], list[str]] = defaultdict(list)
    for host_name, leaves in leaves_of.items():
        alike[tuple(leaves), tree.domains.get(host_name)].append(host_name)

    def rail_leaves(leaf: str) -> list[str]:
        return [f"{leaf}/rail{rail}" for rail in range(rails)] if rails > 1 else [leaf]

    nics: dict[str, float] = defaultdict(float)
    for (shared, _), names in alike.items():
        for leaf in shared:
            nics[leaf] += len(names) * host.nic_count / rails / len(shared)
    cabling = _Cabling(tree, nics, host.nic_gbps, rails, options)
    links = [
        Link(lower=part, upper=upper, cables=cables, gbps=gbps, assumed=True)
        for lower, upper, cables, gbps in cabling.links()
        for part in (rail_leaves(lower) if lower in tree.hosts else [lower])
    ]
    return Description(
        name=name,
        assumptions=(_summary(name, tree, cabling, rails, options), *tree.notes),
        host=host,
        network=network,
        scheduler=tree.scheduler,
        switches=(
            *(Switch(name=part) for leaf in tree.hosts for part in rail_leaves(leaf)),
            *(Switch(name=upper, copies=cabling.copies[upper]) for upper in tree.children),
        ),
        links=tuple(links),
        hosts=tuple(
            Hosts(
                names=compress(names),
                leaves=tuple(p for x in shared for p in rail_leaves(x)),
                domain=domain,
            )
            for (shared, domain), names in alike.items()
        ),
        listed=listed,
    )


class _Cabling:
    """Sizes each switch's uplinks from the NICs below it."""

    def __init__(
        self,
        tree: SwitchTree,
        nics: dict[str, float],
        nic_gbps: float,
        rails: int,
        options: FabricOptions,
    ) -> None:
        self.parents, self.nic_gbps = tree.parents(), nic_gbps
        self.tier = tiers_of(self.parents)
        self.ratios = options.oversubscription or ()
        # What goes up to each parent, in NICs' worth of bandwidth.
        self.share: dict[str, float] = {}
        self.copies = dict.fromkeys(self.parents, 1)
        for name in sorted(self.parents, key=self.tier.__getitem__):
            children = dict.fromkeys(tree.children.get(name, ()))
            below = nics.get(name, 0) + sum(
                self.share[child] * (1 if self.tier[child] else rails) for child in children
            )
            ratio = ratio_at(self.ratios, self.tier[name])
            self.share[name] = max(below, 1) / ratio / max(len(self.parents[name]), 1)
            if self.tier[name] == 1:
                self.copies[name] = max(self._spines(leaf, options.uplinks) for leaf in children)

    def _spines(self, leaf: str, uplinks: int | None) -> int:
        wanted = uplinks / len(self.parents[leaf]) if uplinks else self.share[leaf]
        return _round_up(wanted)

    def links(self) -> list[tuple[str, str, int, float]]:
        found = []
        for lower, upper in ((low, up) for low, above in self.parents.items() for up in above):
            cables = self.copies[upper]
            if self.tier[upper] > 1:
                cables = _round_up(self.share[lower] / self.copies[lower]) * self.copies[lower]
            speed = self.share[lower] / cables
            # A half-empty leaf in a 1:1 fabric has spare uplinks, not slow ones.
            if ratio_at(self.ratios, self.tier[lower]) <= 1:
                speed = max(speed, 1)
            check_fabric_size(cables, MAX_CABLES, "cables")
            found.append((lower, upper, cables, max(speed * self.nic_gbps, MIN_GBPS)))
        return found


def _round_up(value: float) -> int:
    return max(1, math.ceil(value - 1e-9))


def _summary(
    name: str, tree: SwitchTree, cabling: _Cabling, rails: int, options: FabricOptions
) -> str:
    nics = f"each leaf stands for {rails} rails" if rails > 1 else "a host's NICs share its leaf"
    spines = sorted({cabling.copies[s] for s in tree.children if cabling.tier[s] == 1})
    if not spines:
        return f"{name} gives no cabling; assumed: {nics}."
    count = counted(spines[-1], "spine")
    if len(spines) > 1:
        count = f"{spines[0]} to {count}"
    ratios = ratios_in_words(options.oversubscription or (), max(cabling.tier.values()) + 1)
    return (
        f"{name} gives no cabling; assumed: {nics}, {ratios}, and each switch above the leaves "
        f"stands for {count} with one cable to each leaf."
    )
