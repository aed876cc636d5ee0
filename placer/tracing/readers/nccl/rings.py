"""Whole rings, from the pieces that the members of a communicator log."""

from collections.abc import Sequence
from dataclasses import dataclass, field

Ring = tuple[int, ...]
Edge = tuple[int, int, int]  # channel, from, to


@dataclass
class RingLines:
    """What one rank logged while it set up one communicator."""

    channels: int = 0
    # Rank 0 prints each ring, but cuts it at 20 ranks or, from NCCL 2.23, at 127 characters.
    printed: dict[int, Ring] = field(default_factory=dict)
    edges: set[Edge] = field(default_factory=set)


def whole_rings(members: Sequence[RingLines], size: int) -> tuple[tuple[Ring, ...], bool]:
    """Return the rings in channel order, and whether some that the log mentions are missing."""
    printed = {channel: ring for lines in members for channel, ring in lines.printed.items()}
    successors: dict[int, dict[int, set[int]]] = {}
    for lines in members:
        for channel, sender, receiver in lines.edges:
            successors.setdefault(channel, {}).setdefault(sender, set()).add(receiver)
    channels = sorted(printed.keys() | successors.keys())
    rings = []
    for channel in channels:
        ring = printed.get(channel, ())
        if not _is_whole(ring, size):
            # The last number of a cut line may have lost digits.
            start, ring = ring[:-1], _follow(successors.get(channel, {}))
            if not _is_whole(ring, size) or ring[: len(start)] != start:
                continue
        rings.append(ring)
    return tuple(rings), len(rings) < max([len(channels), *(m.channels for m in members)])


def _is_whole(ring: Ring, size: int) -> bool:
    return len(ring) == size and sorted(ring) == list(range(size))


def _follow(successors: dict[int, set[int]]) -> Ring:
    """Return the cycle through rank 0, or nothing if it breaks off or forks."""
    ring = [0]
    for _ in successors:
        following = successors.get(ring[-1], set())
        if len(following) != 1:
            break
        if following == {0}:
            return tuple(ring)
        ring += following
    return ()
