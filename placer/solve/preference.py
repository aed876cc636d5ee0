"""Says when one layout is better than another. A gain inside the model's error buys nothing."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from placer.score.records import Score, rounded_seconds

# A share of the time. docs/verdict.md says where it comes from.
MODEL_ERROR = 0.02
# Fewer extra tier bytes than this share need only a like part of that error.
_FEW_BYTES = 0.1
_STANDARD_ERRORS = 2
_ROUNDING = 1e-9


class Scored(Protocol):
    @property
    def score(self) -> Score: ...


Layout = TypeVar("Layout", bound=Scored)


def gain(score: Score, rival: Score) -> float:
    """The time saved, as a share of the rival's."""
    return 1 - score.seconds / rival.seconds if rival.seconds else -float(score.seconds > 0)


def sampling_error(score: Score, rival: Score) -> float:
    """How much of a gain lucky ECMP hashings could explain."""
    seconds = math.hypot(score.ecmp.comm_seconds_error, rival.ecmp.comm_seconds_error)
    return _STANDARD_ERRORS * seconds / rival.seconds if rival.seconds else 0


def gain_error(score: Score, rival: Score) -> float:
    """The largest gain that is still a tie."""
    return max(MODEL_ERROR, sampling_error(score, rival))


def is_tie(score: Score, rival: Score) -> bool:
    return abs(gain(score, rival)) <= gain_error(score, rival)


def gain_needed(tier_bytes: int, leaner_tier_bytes: int) -> float:
    """What a layout must gain to be worth the bytes that it sends beyond a leaner one's."""
    extra = (tier_bytes - leaner_tier_bytes) / max(leaner_tier_bytes, 1)
    return max(MODEL_ERROR * min(extra / _FEW_BYTES, 1), _ROUNDING)


def is_worth_its_bytes(score: Score, leaner: Score) -> bool:
    needed = gain_needed(score.tier_bytes, leaner.tier_bytes)
    return gain(score, leaner) > max(needed, sampling_error(score, leaner))


def unbeaten(
    layouts: Iterable[Layout], bulk: Callable[[Layout], tuple[float, ...]]
) -> tuple[Layout, ...]:
    """The most compact layout, and then each that is faster than all the more compact ones.

    `bulk` starts with the tier bytes, and is lower for a more compact layout.
    """
    found: list[Layout] = []
    for each in sorted(layouts, key=lambda each: (bulk(each), rounded_seconds(each.score))):
        if not found or rounded_seconds(each.score) < rounded_seconds(found[-1].score):
            found.append(each)
    return tuple(found)


def preferred(layouts: Iterable[Layout], bulk: Callable[[Layout], tuple[float, ...]]) -> Layout:
    """The most compact layout, unless another is faster by enough to be worth its bytes."""

    def keep_or_replace(best: Layout, faster: Layout) -> Layout:
        return faster if is_worth_its_bytes(faster.score, best.score) else best

    return functools.reduce(keep_or_replace, unbeaten(layouts, bulk))
