"""When the last of some flows ends, if every link shares its rate among them by max-min."""

from typing import NamedTuple

import numpy as np

from placer.arrays import Floats, Ints, sum_by
from placer.score.links.loads import ROUNDING

# A step lasts this share of the busiest link's time.
_STEP = 1 / 12
# A delay below this share of the time is not looked for.
_SMALLEST_DELAY = 1e-3


class Flows(NamedTuple):
    """Each element stands for `copies` like flows on one route."""

    size: Floats  # the bytes of each of them
    copies: Floats
    route: Ints  # hop, element; indexes into `rate`, or -1 for no link


def stretch(flows: Flows, rate: Floats) -> float:
    """Return the last flow's time over the busiest link's: exactly 1 if that never idles."""
    left, copies, route = flows
    used, inverse = np.unique(np.append(route, -1), return_inverse=True)
    route, rate = inverse[:-1].reshape(route.shape), np.append(rate, np.inf)[used]
    bound = busiest = (_by_link(route, left * copies, len(rate)) / rate).max()
    now = 0.0
    while True:
        # No flow ever gets less than an equal part of its most crowded link.
        crowd = _by_link(route, copies, len(rate)) / rate
        latest = (left * crowd[route].max(axis=0)).max()
        if latest <= busiest + _SMALLEST_DELAY * bound:
            break
        step = min(_STEP * bound, busiest / 2)
        left = left - _fair_bytes(Flows(left, copies, route), rate * step)
        goes_on = left > 0
        left, copies, route = left[goes_on], copies[goes_on], route[:, goes_on]
        now, busiest = now + step, (_by_link(route, left * copies, len(rate)) / rate).max()
    ratio = float((now + busiest) / bound)
    return ratio if ratio > 1 + _SMALLEST_DELAY else 1


def _by_link(route: Ints, values: Floats, links: int) -> Floats:
    return sum_by(route.ravel(), np.concatenate([values] * len(route)), links)


def _fair_bytes(flows: Flows, room: Floats) -> Floats:
    """Share each link's `room` in bytes by max-min. What a flow does not need goes to others."""
    size, copies, route = flows
    sent, waiting = np.empty(len(size)), np.arange(len(size))
    while len(waiting):
        sharers = _by_link(route, copies, len(room))
        offer = np.divide(room, sharers, out=np.full(len(room), np.inf), where=sharers > 0)
        offers = offer[route]
        share = np.minimum(size, offers.min(axis=0))
        # Offers only rise, so a link that all its flows take at its word is full for good.
        is_full = np.ones(len(room), dtype=np.bool_)
        is_full[route[offers > share * ROUNDING]] = False
        settles = (share == size) | is_full[route].any(axis=0)
        done, rest = np.flatnonzero(settles), np.flatnonzero(~settles)
        sent[waiting[done]] = share[done]
        room = room - _by_link(route.take(done, axis=1), (share * copies)[done], len(room))
        room = np.maximum(room, 0)
        waiting, size, copies = waiting[rest], size[rest], copies[rest]
        route = route.take(rest, axis=1)
    return sent
