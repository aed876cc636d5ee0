"""The hosts that are kept for the first job that cannot start."""

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from placer.arrays import Bools, Floats, Ints


class Reservation(NamedTuple):
    others: Bools  # the GPUs that are not kept
    needed_at: float  # a job that ends by then may use those that are


def reserve(
    gpus: int,
    fits: Callable[[Bools], bool],
    within_reach: Bools,
    working: Bools,
    ends: Floats | None,
) -> Reservation:
    """Reserve the hosts that drain first by `ends`, or without `ends` the emptiest now.

    Nothing that outlasts the wait starts on them, so choosing again later never loses ground.
    """
    ones = np.ones(working.shape[1])
    if ends is None:
        needed_at, drained = -math.inf, working
        score = np.where(working @ ones > 0, within_reach @ ones, -1)
    else:
        needed_at, drained = _first_fit(fits, np.where(within_reach, -math.inf, ends), working)
        # Of hosts that drain in time, the busiest: that leaves the idle ones to other jobs.
        score = drained @ ones * (len(ones) + 1) - within_reach @ ones
    others = np.ones_like(working)
    others[_enough_hosts(gpus, fits, np.argsort(-score, kind="stable"), drained)] = False
    return Reservation(others, needed_at)


def _first_fit(fits: Callable[[Bools], bool], ends: Floats, working: Bools) -> tuple[float, Bools]:
    """Return the first of the ends by which the job fits, and the GPUs that are free then."""
    times = [-math.inf, *np.unique(ends[working]).tolist()]
    at = bisect.bisect_left(
        times, True, hi=len(times) - 1, key=lambda t: fits(working & (ends <= t))
    )
    return times[at], working & (ends <= times[at])


def _enough_hosts(gpus: int, fits: Callable[[Bools], bool], order: Ints, drained: Bools) -> Ints:
    """Choose hosts from early in the order that hold the job on their `drained` GPUs."""

    def hold_it(hosts: Ints) -> bool:
        offered = np.zeros_like(drained)
        offered[hosts] = drained[hosts]
        return fits(offered)

    fewest = -(-gpus // drained.shape[1])
    if hold_it(order[:fewest]):
        return order[:fewest]
    if not fits(drained):
        return order[:0]  # it waits for a repair, which idle hosts would not hasten
    # The job is particular about its hosts: take enough, then drop those it does not need.
    enough = bisect.bisect_left(range(len(order)), True, fewest, key=lambda n: hold_it(order[:n]))
    needed, rest = order[enough - 1 : enough], order[: enough - 1]
    while len(needed) + len(rest) > fewest and len(rest):
        count = bisect.bisect_left(
            range(len(rest)),
            True,
            key=lambda n: hold_it(np.append(rest[:n], needed)),
        )
        needed, rest = np.append(rest[:count][-1:], needed), rest[:count][:-1]
    return np.append(rest, needed)
