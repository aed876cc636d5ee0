"""Decides `[ ... ]` and `[[ ... ]]`. None means that only running the script would tell."""

import operator
from collections.abc import Sequence

from placer.workload.readers.shell.doubt import cause_in, is_unset
from placer.workload.readers.shell.words import matches

_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")


def negated(status: bool | None) -> bool | None:
    return None if status is None else not status


def holds(words: Sequence[str], has_patterns: bool) -> bool | None:
    """Decide the words between the brackets."""
    if "(" in words:
        return None
    # One true side decides an "or", and one false side an "and".
    for joiners, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        if at := next((at for at, word in enumerate(words) if word in joiners), 0):
            sides = {holds(side, has_patterns) for side in (words[:at], words[at + 1 :])}
            return decisive if decisive in sides else None if None in sides else not decisive
    match words:
        case ["!", *rest] if rest:
            return negated(holds(rest, has_patterns))
        case ["-z", value]:
            return _is_empty(value)
        case ["-n", value] | [value]:
            return negated(_is_empty(value))
        case [left, "=" | "==" | "!=" as sign, right] if not cause_in(left + right):
            is_equal = matches(left, right) if has_patterns else left == right
            return negated(is_equal) if sign == "!=" else is_equal
        case [left, sign, right] if sign in _COMPARISONS:
            try:
                return bool(getattr(operator, sign[1:])(int(left), int(right)))
            except ValueError:
                return None
        case [] | ["=" | "==" | "!=", _]:
            return False
    return None


def _is_empty(value: str) -> bool | None:
    """Decide as `${NAME:-default}` does, for which a variable that nothing sets is empty."""
    return True if is_unset(value) else None if cause_in(value) else not value
