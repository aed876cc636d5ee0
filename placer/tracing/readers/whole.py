"""For the formats that are small enough to be read in one piece."""

from typing import IO

from placer.errors import InputError
from placer.files.text import decode, read_capped


def head_text(head: bytes) -> str:
    """The start of a file as text; empty if it is binary."""
    try:
        return decode(head, "")
    except InputError:
        return ""


def read_whole(stream: IO[bytes], source: str, most: int) -> bytes:
    return read_capped(stream, source, most, "its format; give a shorter recording")
