"""Reads a JSON document that is mostly one long array, a chunk at a time.

Each chunk is cut between two items and handed to msgspec, which checks all of its syntax but
builds only the fields that were asked for.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import IO, Any, TypeVar

import msgspec
import numpy as np

from placer.errors import InputError
from placer.limits import MAX_TRACE_ARGUMENT_BYTES, MAX_TRACE_VALUE_BYTES

T = TypeVar("T")

CHUNK_BYTES = 2**20
DECODING_ERRORS = (msgspec.MsgspecError, UnicodeError, RecursionError)
_NOT_SPACE = re.compile(rb"[^ \t\r\n]")
_FIRST_KEY = re.compile(rb'\{\s*"[^"]*"')
# Not JSON, but what C++ and Python print for a rate over no time.
_NOT_FINITE = re.compile(rb'(?<=":)\s*-?(?:inf|nan|Infinity|NaN)(?=\s*[,}])')
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")] = 1
_DEPTH_CHANGE[list(b"]}")] = -1


def damaged(source: str, fault: str) -> InputError:
    return InputError(f"{source} is damaged ({fault}); copy or record it again.")


@contextlib.contextmanager
def refusing_damage(source: str) -> Iterator[None]:
    """Turn a decoding error in the block into an InputError that names the file."""
    try:
        yield
    except DECODING_ERRORS as error:
        raise damaged(source, fault_of(error)) from None


def fault_of(error: Exception) -> str:
    """Word a decoder's error, without the positions that it counts from the start of a chunk."""
    if isinstance(error, RecursionError):
        return "values are nested too deeply"
    if isinstance(error, UnicodeError):
        return "its text is not valid Unicode"
    text = re.sub(r" \(byte \d+\)|(?<=\$)\[\d+\]", "", str(error))[:120]
    return text if text.startswith("JSON") else text[:1].lower() + text[1:]


def within_limit(value: msgspec.Raw) -> msgspec.Raw:
    """Return a call's undecoded arguments, or raise if they are too large to decode."""
    if len(value) > MAX_TRACE_ARGUMENT_BYTES:
        limit = f"{MAX_TRACE_ARGUMENT_BYTES:,} bytes"
        raise msgspec.ValidationError(f"one call's arguments are over {limit}, the limit")
    return value


class JsonStream:
    """Reads the long array through `batches`, and leaves the keys in `keep` in `others`."""

    def __init__(self, stream: IO[bytes], source: str, keep: tuple[str, ...] = ()) -> None:
        self.others: dict[str, bytes] = {}
        self._source = source
        self._keep = keep
        self._stream = stream
        self._data = b""
        self._at = 0  # in `_data`
        self._dropped = 0  # bytes before `_data`

    def batches(self, key: str, item: type[T]) -> Iterator[list[T]]:
        """Yield lists of the items of the array under `key`, or of a bare array."""
        decoder = msgspec.json.Decoder(list[item], strict=False)  # type: ignore[valid-type]
        try:
            if self._take(b"[{") == b"[":
                yield from self._items(decoder)
            else:
                yield from self._members(key, decoder)
            if self._peek():
                raise self._damaged("more follows the end of the trace")
        except DECODING_ERRORS as error:
            raise self._damaged(fault_of(error)) from None

    def _members(self, key: str, decoder: msgspec.json.Decoder[Any]) -> Iterator[list[Any]]:
        found = False
        while True:
            name = msgspec.json.decode(self._up_to(b":"), type=str)
            self._take(b":")
            if name == key:
                if found:
                    raise self._damaged(f"{key} appears twice")
                found = True
                self._take(b"[")
                yield from self._items(decoder)
            else:
                value = _NOT_FINITE.sub(b"0", self._up_to(b","))
                msgspec.json.decode(value, type=msgspec.Raw)
                if name in self._keep:
                    self.others[name] = value
            if self._take(b",}") == b"}":
                break
        if not found:
            raise damaged(self._source, f"it has no {key}")

    def _items(self, decoder: msgspec.json.Decoder[Any]) -> Iterator[list[Any]]:
        if self._peek() == b"]":
            self._at += 1
            return
        while True:
            if len(self._data) - self._at < CHUNK_BYTES // 2:
                self._read()
            yield self._guessed_batch(decoder) or self._scanned_batch(decoder)
            if self._take(b",]") == b"]":
                return

    def _guessed_batch(self, decoder: msgspec.json.Decoder[Any]) -> list[Any]:
        """Decode up to the last text that opens like the first item. A wrong guess gives []."""
        self._peek()
        if opening := _FIRST_KEY.match(self._data, self._at):
            last = self._data.rfind(opening[0], opening.end())
            comma = self._data.rfind(b",", self._at, max(last, 0))
            if comma > 0:
                with contextlib.suppress(*DECODING_ERRORS):
                    return self._decode_to(comma, decoder)
        return []

    def _scanned_batch(self, decoder: msgspec.json.Decoder[Any]) -> list[Any]:
        while not (ends := _value_ends(self._data[self._at :], b",")).size:
            self._grow()
        if not (batch := self._decode_to(self._at + int(ends[-1]), decoder)):
            raise self._damaged("a comma has no value beside it")
        return batch

    def _decode_to(self, end: int, decoder: msgspec.json.Decoder[Any]) -> list[Any]:
        text = b"".join((b"[", memoryview(self._data)[self._at : end], b"]"))
        try:
            batch: list[Any] = decoder.decode(text)
        except msgspec.DecodeError:
            batch = decoder.decode(_NOT_FINITE.sub(b"0", text))
        self._at = end
        return batch

    def _up_to(self, separator: bytes) -> bytes:
        """Consume and return the text of the next value."""
        self._peek()
        window = 256
        while not (ends := _value_ends(self._data[self._at : self._at + window], separator)).size:
            if self._at + window >= len(self._data):
                self._grow()
            window *= 4
        start, self._at = self._at, self._at + int(ends[0])
        return self._data[start : self._at]

    def _take(self, expected: bytes) -> bytes:
        if not (found := self._peek()):
            raise self._cut_short()
        if found not in expected:
            raise self._damaged(f"expected {' or '.join(map(repr, expected.decode()))}")
        self._at += 1
        return found

    def _peek(self) -> bytes:
        """Skip white space and return the next byte, or nothing at the end of the file."""
        while not (found := _NOT_SPACE.search(self._data, self._at)):
            self._at = len(self._data)
            if not self._read():
                return b""
        self._at = found.start()
        return found[0]

    def _grow(self) -> None:
        """Double the buffered text, because it ends inside a value."""
        held = len(self._data) - self._at
        if held >= MAX_TRACE_VALUE_BYTES:
            raise self._damaged(f"one value is over {MAX_TRACE_VALUE_BYTES:,} bytes, the limit")
        if not self._read():
            raise self._cut_short()
        while len(self._data) < min(2 * held, MAX_TRACE_VALUE_BYTES) and self._read():
            pass

    def _read(self) -> bool:
        if not (chunk := self._stream.read(CHUNK_BYTES)):
            return False
        self._dropped += self._at
        self._data, self._at = self._data[self._at :] + chunk, 0
        return True

    def _damaged(self, fault: str) -> InputError:
        return damaged(self._source, f"after byte {self._dropped + self._at:,}, {fault}")

    def _cut_short(self) -> InputError:
        return InputError(
            f"{self._source} is cut short or damaged (its JSON is still open after "
            f"{self._dropped + len(self._data):,} bytes); copy it again, or record it again and "
            "let the recorder finish writing."
        )


def _value_ends(text: bytes, separator: bytes) -> np.ndarray[Any, np.dtype[np.intp]]:
    """Return where `separator` stands outside strings and brackets, then any closing bracket."""
    codes = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    outside = ~np.logical_xor.accumulate(codes == ord('"'))
    depth = np.cumsum(_DEPTH_CHANGE[codes] * outside, dtype=np.int32)
    ends = (codes == ord(separator)) & outside & (depth == 0)
    if (closed := depth < 0).any():
        ends = ends[: closed.argmax() + 1]
        ends[-1] = True
    return np.flatnonzero(ends)
