"""Takes switches and cables out of a fabric, by name."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from placer.arrays import Bools, starts
from placer.fabric.description import Description, Link, Switch
from placer.fabric.graph import Fabric, compile_fabric
from placer.fabric.state.damage import damage_notes
from placer.fabric.state.parts import find_parts
from placer.fabric.switches import leaf_is_up

_Entry = TypeVar("_Entry", Switch, Link)


def with_failures(description: Description, names: Sequence[str]) -> Description:
    """The description with these parts listed as down, and a note of what that costs."""
    return take_out(compile_fabric(description), names).description


def take_out(fabric: Fabric, names: str | Sequence[str]) -> Fabric:
    """The fabric after these parts fail. What was free stays free, if it still has a NIC."""
    broken = without_parts(fabric, *find_parts(fabric, names))
    switches, description = broken.switches, fabric.description
    outdated, notes = damage_notes(fabric), damage_notes(broken)

    def updated(assumptions: Iterable[str]) -> tuple[str, ...]:
        return (*(note for note in assumptions if note not in outdated), *notes)

    cable_is_down = np.isin(np.arange(switches.cables.sum()), switches.down_cables)
    by_entry = np.split(~switches.switch_is_up, starts(switches.copies)[1:])
    by_link = np.split(cable_is_down, starts(switches.cables)[1:])
    changes = {
        "switches": tuple(map(_marked, description.switches, by_entry)),
        "links": tuple(map(_marked, description.links, by_link)),
        "assumptions": updated(description.assumptions),
    }
    return replace(
        broken,
        description=description.model_copy(update=changes),
        assumptions=updated(fabric.assumptions),
        failed_parts=(*fabric.failed_parts, *([names] if isinstance(names, str) else names)),
    )


def without_parts(fabric: Fabric, switches: Iterable[int], cables: Iterable[int]) -> Fabric:
    """Only the arrays change, which is enough for scoring. Parts go by their physical numbers."""
    before = fabric.switches
    after = replace(
        before,
        down_switches=tuple(sorted({*before.down_switches, *switches})),
        down_cables=tuple(sorted({*before.down_cables, *cables})),
    )
    nic_up = fabric.nic_up & leaf_is_up(after)[fabric.nic_leaf]
    free = fabric.free & nic_up.any(axis=1, keepdims=True)
    lost = int(np.count_nonzero(fabric.free.any(axis=1) & ~free.any(axis=1)))
    ruled_out = (*fabric.ruled_out, *[("cut off by --fail", lost)] * bool(lost))
    return replace(fabric, switches=after, nic_up=nic_up, free=free, ruled_out=ruled_out)


def _marked(entry: _Entry, is_down: Bools) -> _Entry:
    down = tuple(np.flatnonzero(is_down).tolist())
    return entry.model_copy(update={"down": down}) if down else entry
