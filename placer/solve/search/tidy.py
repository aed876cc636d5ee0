"""Moves an assignment's pieces, at no cost, out of groups that could stay wholly free."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from placer.arrays import Ints, members_of
from placer.solve.problem.partition import PartitionProblem

_MOST_TRIES = 300_000

_Moves = dict[int, int]  # from one bin to another


@dataclass(frozen=True, eq=False)
class _Node:
    """A bin, or a group with its children. Nodes of one `shape` are interchangeable targets."""

    bin: int
    children: list["_Node"]
    capacity: int
    max_ranks: int
    worth: float
    load: int
    need: int
    shape: int


def tidy(problem: PartitionProblem, assignment: Ints) -> Ints:
    """Return an assignment of the same cost that breaks into no more wholly free groups."""
    fragmentation = problem.bins.fragmentation_cost(assignment)
    if not fragmentation or problem.bins.capacity.sum() == problem.size:
        return assignment
    root = _tree(problem, assignment)
    found = _Mover().into(root, root)
    if not found or found[0] >= fragmentation:
        return assignment
    return np.array([found[1][place] for place in assignment.tolist()])


def _tree(problem: PartitionProblem, assignment: Ints) -> _Node:
    bins = problem.bins
    shapes: dict[object, int] = {}
    load = np.bincount(assignment, minlength=len(bins.max_ranks))
    need = np.zeros_like(load)
    np.maximum.at(need, assignment, problem.need)
    nodes = []
    facts = np.c_[bins.capacity, bins.max_ranks, load, need].tolist()
    for at, (size, room, held, largest) in enumerate(facts):
        shape = shapes.setdefault((size, room), len(shapes))
        nodes.append(_Node(at, [], size, room, 0, held, largest, shape))
    families = [members_of(bins.group[0]), *bins.children]
    for level, worths in enumerate([*bins.worth_keeping, np.zeros(1)]):
        parents = []
        for family, worth in zip(families[level], worths.tolist(), strict=True):
            children = [nodes[child] for child in family]
            key = worth, tuple(sorted(child.shape for child in children))
            shape = shapes.setdefault(key, len(shapes))
            capacity, held = sum(c.capacity for c in children), sum(c.load for c in children)
            parents.append(_Node(-1, children, capacity, 0, worth, held, 0, shape))
        nodes = parents
    return nodes[0]


class _Mover:
    def __init__(self) -> None:
        self.tries = 0

    def into(self, content: _Node, target: _Node) -> tuple[float, _Moves] | None:
        """Return the fragmentation and moves of putting one node's units in another, or None."""
        self.tries += 1
        if content.load > target.capacity or content.need > target.max_ranks:
            return None
        if not content.children:
            return 0, {content.bin: target.bin}
        pieces = sorted((c for c in content.children if c.load), key=lambda c: -c.load)
        found = self._greedily(pieces, target) if self.tries < _MOST_TRIES else None
        if found is None and content is target:
            found = [self.into(piece, piece) or (0, {}) for piece in pieces]
        if found is None:
            return None
        fragmentation = target.worth + sum(fragmentation for fragmentation, _ in found)
        return fragmentation, {old: new for _, moves in found for old, new in moves.items()}

    def _greedily(self, pieces: list[_Node], target: _Node) -> list[tuple[float, _Moves]] | None:
        """Put each piece, largest first, where it fragments least and then fits tightest."""
        unused = defaultdict(list)
        for child in reversed(target.children):
            unused[child.shape].append(child)
        found = []
        for piece in pieces:
            options = [
                (fit, alike)
                for alike in unused.values()
                if alike and (fit := self.into(piece, alike[-1]))
            ]
            if not options:
                return None
            fit, alike = min(options, key=lambda option: (option[0][0], option[1][-1].capacity))
            alike.pop()
            found.append(fit)
        return found
