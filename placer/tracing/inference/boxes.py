"""Describes regular groups. Rank numbers are read as mixed-radix, with a digit for each axis.

A box is a set of ranks that differ only in some of those digits.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from placer.arrays import Ints


class Digit(NamedTuple):
    stride: int
    size: int

    def of(self, ranks: Ints) -> Ints:
        return ranks // self.stride % self.size


def digits_of(members: Ints, world: int) -> tuple[Digit, ...] | None:
    """Return the digits in which these ranks vary, or None if such groups do not tile the job."""
    ranks = np.sort(members)
    offsets, digits, filled = ranks - ranks[0], [], 1
    while len(offsets) > 1:
        stride = int(offsets[1])
        in_run = offsets == stride * np.arange(len(offsets))
        size = len(offsets) if in_run.all() else int(in_run.argmin())
        if not stride or stride % filled or world % (stride * size):
            return None
        digits.append(Digit(stride, size))
        offsets, filled = offsets[::size], stride * size
    is_whole = np.prod([digit.size for digit in digits]) == len(ranks)
    return tuple(digits) if is_whole and (corner(ranks, digits) == ranks[0]).all() else None


def corner(ranks: Ints, digits: Sequence[Digit]) -> Ints:
    """Return the lowest rank of each rank's box."""
    return ranks - sum(digit.of(ranks) * digit.stride for digit in digits)


def only_digit(members: Ints, world: int) -> Digit | None:
    digits = digits_of(members, world)
    return digits[0] if digits and len(digits) == 1 else None
