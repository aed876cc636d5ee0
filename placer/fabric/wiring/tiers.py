"""Wires the tiers that a recipe lists, from the leaves up."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

from placer.fabric.description import (
    MAX_GBPS,
    MIN_GBPS,
    Clos,
    HostType,
    Link,
    Switch,
    TierRecipe,
    ratio_at,
)
from placer.fabric.switches import TIER_NAMES
from placer.limits import MAX_CABLES, check_fabric_size

_SLACK = 1e-9  # so that 60.00000000000001 cables are 60
_MOST_EXTRA = 64


@dataclass(frozen=True)
class _Entry:
    name: str
    block: int
    rail: int | None  # None once the rails are joined


@dataclass(frozen=True)
class _Level:
    """The switches of one tier, sized for its fullest block. Counts are those of one switch."""

    entries: list[_Entry]
    copies: int
    planes: int  # that no switch above may straddle
    ports: int
    downlinks: int
    gbps: float  # of a downlink
    port_gbps: float  # the same, before it was trimmed to give a ratio exactly

    def ports_with(self, uplinks: int) -> int:
        """Count the ports of all copies of one entry, if each has this many uplinks."""
        return self.copies * max(self.ports, self.downlinks + uplinks)


@dataclass(frozen=True)
class _Stage:
    """A tier that this size needs, and how many entries it joins into how many blocks."""

    tier: TierRecipe
    below: int
    blocks: int
    children: int  # of the fullest block


class ListedTiers:
    """Builds a recipe's switches and links, without the tiers that have nothing left to join."""

    def __init__(
        self, clos: Clos, host: HostType, speedup: float, leaves: list[list[str]], leaf_ports: int
    ) -> None:
        self.clos, self.speedup = clos, speedup
        self.switches: list[Switch] = []
        self.links: list[Link] = []
        self.notes: list[str] = []
        self.count = 1
        self._cables = 0
        entries = [
            _Entry(name, block, rail)
            for block, group in enumerate(leaves)
            for rail, name in enumerate(group)
        ]
        planes, gbps = host.nic_ports, host.nic_gbps / host.nic_ports
        level = _Level(entries, planes, planes, clos.ports, leaf_ports, gbps, gbps)
        self._stages = self._stages_for(entries)
        for _ in self._stages:
            level = self._join(level)
            self.count += 1
        self._add_switches(level, 0)
        if speedup != 1 and any(stage.tier.gbps for stage in self._stages):
            self.notes.append(
                f"Every cable runs at {speedup:.4g} times the recipe's speed, to follow the NICs."
            )

    def _stages_for(self, entries: list[_Entry]) -> list[_Stage]:
        """Return the tiers that this size needs, with the defaults from [clos] filled in."""
        clos, needed = self.clos, list[_Stage]()
        filled = [
            tier.model_copy(
                update={
                    "ports": tier.ports or clos.ports,
                    "separate_rails": tier.separate_rails or clos.separate_rails,
                }
            )
            for tier in clos.tiers
        ]
        for tier in filled:
            widest = max(map(len, _blocks(entries, filled[-1]).values()))
            if widest == 1:
                break
            if not (tier.optional and widest <= (filled[-1].ports or 0)):
                blocks = _blocks(entries, tier)
                children = max(map(len, blocks.values()))
                needed.append(_Stage(tier, len(entries), len(blocks), children))
                entries = [_Entry("", *key) for key in blocks]
        if needed and clos.uplinks:
            first = needed[0].tier
            fixed = {"uplinks": clos.uplinks, "parallel": None if first.spanning_tree else 1}
            needed[0] = replace(needed[0], tier=first.model_copy(update=fixed))
        return needed

    def _join(self, below: _Level) -> _Level:
        """Build the next tier, cable it to the one below, and return it."""
        height = self.count
        tier = self._stages[height - 1].tier
        blocks, choices = _blocks(below.entries, tier), self._uplink_counts(below, height - 1)
        check_fabric_size(choices[0] * below.copies, MAX_CABLES, "cables")
        uplinks = min(
            choices, key=lambda count: self._ports_and_cables(below, height - 1, count, True)
        )
        cables = uplinks * below.copies
        self._cables = check_fabric_size(
            self._cables + cables * len(below.entries), MAX_CABLES, "cables"
        )
        self._add_switches(below, uplinks)
        level = self._above(below, height - 1, uplinks)
        if is_trimmed := level.gbps != level.port_gbps:
            whose = f"{_name(height - 1).capitalize()} uplinks"
            self.notes.append(trimming_note(whose, uplinks, choices[0], level.gbps))
        # Where their number is fixed, the speed is what is bought.
        is_by_ratio = not (tier.uplinks or tier.spanning_tree)
        # Copies would split into planes, so a mesh has an entry for each switch.
        parts = level.copies if tier.mesh else 1
        entries = []
        for (block, rail), members in blocks.items():
            for part in range(parts):
                numbers = [block] if tier.joins else []
                if tier.mesh:
                    numbers.append(part)
                name = _entry_name(height, numbers)
                if rail is not None and any(entry.rail for entry in below.entries):
                    name += f"-rail{rail}"
                entries.append(_Entry(name, block, rail))
                self.links += [
                    Link(
                        lower=member.name,
                        upper=name,
                        cables=cables // parts,
                        gbps=level.gbps,
                        port_gbps=level.port_gbps if is_trimmed and is_by_ratio else None,
                        spanning_tree=tier.spanning_tree,
                    )
                    for member in members
                ]
        return replace(level, entries=entries, copies=level.copies // parts)

    def _port_gbps(self, level: _Level, height: int) -> float:
        gbps = self._stages[height].tier.gbps
        return gbps * self.speedup if gbps else level.port_gbps

    def _capacity(self, level: _Level, height: int) -> float:
        return level.downlinks * level.gbps / ratio_at(self.clos.oversubscription, height)

    def _uplink_counts(self, level: _Level, height: int) -> range:
        """Return the uplink counts that a switch may have, from what its ratio needs to 1:1."""
        if height == len(self._stages):
            return range(1)
        tier, port_gbps = self._stages[height].tier, self._port_gbps(level, height)
        if tier.spanning_tree:
            return uplink_choices(tier.uplinks or 2, 0)
        step = tier.parallel or 1
        needed = whole_cables((tier.uplinks or self._capacity(level, height) / port_gbps) / step)
        unblocked = whole_cables(level.downlinks * level.port_gbps / port_gbps)
        spare = level.ports - level.downlinks
        most = min(unblocked, spare) if needed * step <= spare else unblocked
        return uplink_choices(needed * step, 0 if tier.uplinks else most)[::step]

    def _above(self, below: _Level, height: int, uplinks: int) -> _Level:
        """Size the switches that these uplinks reach. The result has no entries yet."""
        stage, port_gbps = self._stages[height], self._port_gbps(below, height)
        tier = stage.tier
        gbps = self._capacity(below, height) / (1 if tier.spanning_tree else uplinks)
        gbps = min(max(port_gbps if math.isclose(gbps, port_gbps) else gbps, MIN_GBPS), MAX_GBPS)
        planes = 1 if tier.mesh else below.planes
        # The most cables from a block to one switch that leave it ports for its own uplinks.
        for each in _shares(below, tier, uplinks):
            copies, downlinks = uplinks * below.copies // each, stage.children * each
            level = _Level([], copies, planes, tier.ports or 0, downlinks, gbps, port_gbps)
            if downlinks <= level.ports - self._uplink_counts(level, height + 1)[0]:
                break
        return level

    def _ports_and_cables(
        self, below: _Level, height: int, uplinks: int, looks_ahead: bool
    ) -> tuple[int, int]:
        """Count the ports and cables that these uplinks need in the next tier, or next two."""
        stage, level = self._stages[height], self._above(below, height, uplinks)
        rising = self._uplink_counts(level, height + 1)
        ahead = stage.blocks * level.ports_with(rising[0]), 0
        if looks_ahead and 0 < rising[0] * level.copies <= MAX_CABLES:
            ahead = min(self._ports_and_cables(level, height + 1, count, False) for count in rising)
        ports = stage.below * below.ports_with(uplinks)
        cables = stage.below * below.copies * uplinks
        return ports + ahead[0], cables + ahead[1]

    def _add_switches(self, level: _Level, uplinks: int) -> None:
        needed = level.downlinks + uplinks
        if needed > level.ports:
            self.notes.append(
                f"Built this way a {_name(self.count - 1)} switch needs {needed:,} ports, where "
                f"the recipe has {level.ports:,}."
            )
        ports = check_fabric_size(max(needed, level.ports), MAX_CABLES, "ports on a switch")
        self.switches += [
            Switch(name=entry.name, copies=level.copies, ports=ports) for entry in level.entries
        ]


def whole_cables(cables: float) -> int:
    return math.ceil(cables * (1 - _SLACK))


def uplink_choices(needed: int, most: int) -> range:
    """Return the uplink counts worth trying, from `needed` up to `most`.

    More can be cheaper: switches above share cables evenly, so 12 may need 2 where 11 need 11.
    """
    return range(needed, max(needed, min(most, needed + _MOST_EXTRA)) + 1)


def trimming_note(whose: str, count: int, needed: int, gbps: float) -> str:
    if count == needed:
        return f"{whose} run at {gbps:.4g} Gb/s, to give that ratio exactly."
    return (
        f"{whose} are {count:,} per switch, not {needed:,}, so that fewer switches can share them "
        f"evenly; they run at {gbps:.4g} Gb/s, to give that ratio exactly."
    )


def _name(height: int) -> str:
    return TIER_NAMES[height] if height < len(TIER_NAMES) else f"tier{height + 1}"


def _entry_name(height: int, numbers: list[int]) -> str:
    """Return a name such as spine0-1, or tier4-0-1 where the tier's own name ends in a digit."""
    if height < len(TIER_NAMES):
        return _name(height) + "-".join(map(str, numbers))
    return "-".join([_name(height), *map(str, numbers)])


def _blocks(entries: list[_Entry], tier: TierRecipe) -> dict[tuple[int, int | None], list[_Entry]]:
    """Group the entries by the block and rail that join them in this tier."""
    blocks = defaultdict(list)
    for entry in entries:
        block = entry.block // tier.joins if tier.joins else 0
        blocks[block, entry.rail if tier.separate_rails else None].append(entry)
    return blocks


def _shares(below: _Level, tier: TierRecipe, uplinks: int) -> list[int]:
    """List the cable counts from an entry to one switch above that divide evenly, largest first."""
    if tier.spanning_tree:
        return [1]
    from_one = [tier.parallel] if tier.parallel else _divisors(uplinks)
    if tier.mesh:
        return [each * below.copies for each in from_one]
    if tier.parallel:
        return from_one
    return [uplinks * whole for whole in _divisors(below.copies // below.planes)] + from_one


def _divisors(number: int) -> list[int]:
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)}, reverse=True)
