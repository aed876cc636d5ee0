"""Carries a user's edits of one generated file over to the next."""

import difflib
from collections import defaultdict


def with_edits(written: bytes, edited: bytes, new: bytes) -> bytes:
    """Apply to `new` the edits that turned `written` into `edited`.

    If both changed a line, both stay, and the user's comes first.
    """
    base, theirs, ours = (text.splitlines() for text in (written, edited, new))
    # For each line of `base`: where text that was put before it goes, and its place if it stays.
    gap, place = {len(base): len(ours)}, {}
    for tag, start, end, first, last in _differences(base, ours):
        for at in range(start, end):
            if tag == "equal":
                gap[at] = place[at] = first + at - start
            else:
                gap[at] = first if at == start else last
    dropped: set[int | None] = set()
    added: dict[int, list[bytes]] = defaultdict(list)
    for tag, start, end, first, last in _differences(base, theirs):
        if tag != "equal":
            dropped |= {place.get(at) for at in range(start, end)}
            added[gap[start] if tag == "replace" else gap[end]] += theirs[first:last]
    lines = []
    for at, line in enumerate(ours):
        lines += added[at]
        if at not in dropped:
            lines.append(line)
    return b"".join(line + b"\n" for line in lines + added[len(ours)])


def _differences(old: list[bytes], new: list[bytes]) -> list[tuple[str, int, int, int, int]]:
    return list(difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes())
