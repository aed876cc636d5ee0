"""Reads the formats that are small enough to be held in one piece."""

from typing import IO

from placer.errors import InputError
from placer.files.text import decode, read_capped


def head_text(head: bytes) -> str:
    """Return the start of a file as text, or "" if it is binary."""
    try:
        return decode(head, "")
    except InputError:
        return ""


def read_whole(stream: IO[bytes], source: str, most: int) -> bytes:
    return read_capped(stream, source, most, "its format; give a shorter recording")
