"""Marks text that only running the script would reveal.

A mark is part of a word, so it follows the value through variables, arrays and `eval`.
"""

import difflib
import re
from collections.abc import Sequence

MARK = re.compile("\ue000((?:[0-9a-f]{2})*+)\ue001")
_UNSET = ", which is not set"


def unknown(cause: str) -> str:
    """Return a mark. `cause` completes "the value depends on"."""
    return f"\ue000{cause.encode(errors='replace').hex()}\ue001"


def unset(name: str) -> str:
    return unknown(f"${name}{_UNSET}")


def cause_in(text: str) -> str | None:
    """Return why the text is not known, or None if it is."""
    found = MARK.search(text)
    return bytes.fromhex(found[1]).decode(errors="replace") if found else None


def is_unset(text: str) -> bool:
    return bool(MARK.fullmatch(text)) and (cause_in(text) or "").endswith(_UNSET)


def either(first: Sequence[str], second: Sequence[str], cause: str) -> list[str]:
    """Merge two lists of words, and mark each word that only one of them has."""
    merged: list[str] = []
    for change, a, a_end, b, b_end in difflib.SequenceMatcher(None, first, second).get_opcodes():
        if change == "equal":
            merged += first[a:a_end]
        else:
            words = *first[a:a_end], *second[b:b_end]
            merged += [word if cause_in(word) else word + unknown(cause) for word in words]
    return merged
