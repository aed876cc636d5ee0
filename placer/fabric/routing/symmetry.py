"""Finds the switches and cables whose loss must have the same effect on any traffic.

Cables are dealt out in runs. So where the copy counts of linked entries divide one another, the
copies are the nodes of a tree: with 4 spines and 8 cores, each spine has two cores below it in
the tree. Swapping two sibling subtrees that have the same failures maps the fabric onto itself,
and moves no NIC to another leaf entry.
"""

import itertools
from collections import defaultdict

import numpy as np

from placer.arrays import Ints, components, labels_of, members_of, occurrence, relabel
from placer.fabric.switches import Switches

_Marks = dict[tuple[int, int], list[int]]  # by level and node, a code for each failed part


def alike_parts(switches: Switches) -> tuple[Ints, Ints]:
    """Label the physical switches and the cables, so that equal labels mean equal effects."""
    wires, entry, link = switches.physical, switches.entry_of_switch, switches.link_of_cable
    if switches.spanning_tree.any():
        # The choice of a root tells copies apart.
        return np.arange(len(entry)), np.arange(len(link))
    copy, copies = occurrence(entry), switches.copies
    # A cable belongs with the end that has more copies.
    lower_has_more = copies[switches.lower] > copies[switches.upper]
    owner = np.where(lower_has_more[link], wires.lower, wires.upper)
    tied = (copies[switches.lower] > 1) & (copies[switches.upper] > 1)
    family = relabel(components(len(copies), switches.lower[tied], switches.upper[tied]))

    marks: dict[int, _Marks] = defaultdict(lambda: defaultdict(list))
    failed = [(switch, entry[switch]) for switch in switches.down_switches]
    failed += [(owner[cable], len(copies) + link[cable]) for cable in switches.down_cables]
    for switch, code in failed:
        marks[family[entry[switch]]][copies[entry[switch]], copy[switch]].append(code)

    orbit, by_entry = copy.copy(), members_of(entry)
    is_tree = np.zeros(len(copies), dtype=np.bool_)
    for number, members in enumerate(members_of(family)):
        levels = sorted({1, *copies[members].tolist()})
        if all(more % fewer == 0 for fewer, more in itertools.pairwise(levels)):
            is_tree[members] = True
            orbits = _orbits(levels, marks[number])
            for member in members:
                orbit[by_entry[member]] = orbits[copies[member]]
    # Outside a tree, only cables between the same two switches are alike.
    other = np.where(is_tree[entry[owner]], 0, wires.lower + wires.upper - owner)
    switch_labels = labels_of(zip(entry, orbit, strict=True))
    return switch_labels, labels_of(zip(link, orbit[owner], other, strict=True))


def _orbits(levels: list[int], marks: _Marks) -> dict[int, Ints]:
    """Label the nodes of each level, alike where swapping subtrees can exchange them."""
    shape: dict[int, Ints] = {}
    below = np.zeros(levels[-1], dtype=np.int64)
    for level in reversed(levels):
        children = np.sort(below.reshape(level, -1)).tolist()
        below = shape[level] = labels_of(
            (tuple(sorted(marks.get((level, node), ()))), *children[node]) for node in range(level)
        )
    for fewer, more in itertools.pairwise(levels):
        of_parent = np.repeat(shape[fewer], more // fewer)
        shape[more] = labels_of(zip(of_parent, shape[more], strict=True))
    return shape
