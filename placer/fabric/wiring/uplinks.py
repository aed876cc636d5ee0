"""How many uplinks a recipe's switch may get for its ratio."""

import math

_SLACK = 1e-9  # so that 60.00000000000001 cables are 60
_MOST_EXTRA = 64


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
