"""Reads pickles of plain data without the unpickler, so that no file can run code.

An unpickler that refuses classes is not enough: a few bytes can still make it allocate
gigabytes for its memo, or hash a nested tuple until the interpreter's stack overflows.
"""

import contextlib
import pickletools
import re
from collections.abc import Collection
from typing import Any

from placer.errors import InputError, quoted
from placer.limits import MAX_PICKLE_STEPS

# Protocols 0 and 1 have no mark of their own; they open with a dictionary or a class.
_OPENING = re.compile(rb"\x80[\x02-\x05]|\(dp\d|\}q|c[\w.]+\n[\w.]+\n[(pq]")
_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
    | {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "NONE"}
    | {"STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"}
)
_TUPLE_LENGTHS = {"EMPTY_LIST": 0, "EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_CLASS_LOOKUPS = ("GLOBAL", "INST", "STACK_GLOBAL")


def is_pickle(head: bytes) -> bool:
    return _OPENING.match(head) is not None


def names_a_class_or(words: Collection[str], head: bytes) -> bool:
    """Return whether the start of a pickle looks up a class, or holds one of the strings."""
    with contextlib.suppress(ValueError):
        for opcode, value, _ in pickletools.genops(head):
            if opcode.name in _CLASS_LOOKUPS or (isinstance(value, str) and value in words):
                return True
    return False


def load(data: bytes, source: str) -> Any:
    """Return the pickle's value as JSON would hold it, with lists for tuples and string keys."""
    machine = _Machine(source)
    try:
        for count, (opcode, value, _) in enumerate(pickletools.genops(data)):
            if count >= MAX_PICKLE_STEPS:
                raise InputError(
                    f"{source} is a pickle of more than {MAX_PICKLE_STEPS:,} instructions, "
                    "the limit; dump fewer calls."
                )
            machine.step(opcode.name, value)
        return machine.stack.pop()
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{source} is a truncated or damaged pickle; copy it again.") from None


class _Machine:
    """The part of the pickle machine that builds numbers, strings, lists and dictionaries."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def step(self, opcode: str, value: Any) -> None:
        stack = self.stack
        if opcode in ("BINGET", "LONG_BINGET", "GET"):
            stack.append(self.memo[value])
        elif opcode in _LITERALS:
            stack.append(value)
        elif opcode == "MARK":
            self.marks.append(len(stack))
        elif opcode in _TUPLE_LENGTHS:
            stack.append(self._take(_TUPLE_LENGTHS[opcode]))
        elif opcode in ("APPENDS", "APPEND"):
            items = self._take(1 if opcode == "APPEND" else None)
            stack[-1].extend(items)
        elif opcode in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
            self._remember(len(self.memo) if value is None else value)
        elif opcode in ("NEWTRUE", "NEWFALSE"):
            stack.append(opcode == "NEWTRUE")
        elif opcode in ("EMPTY_DICT", "DICT"):
            stack.append(_dictionary(self._take(None if opcode == "DICT" else 0)))
        elif opcode in ("SETITEMS", "SETITEM"):
            items = self._take(2 if opcode == "SETITEM" else None)
            stack[-1].update(_dictionary(items))
        elif opcode in ("TUPLE", "LIST"):
            stack.append(self._take(None))
        elif opcode in _CLASS_LOOKUPS:
            name = ".".join(self._take(2) if value is None else value.split(" "))
            raise InputError(
                f"{self.source} is a pickle that names the class or function {quoted(name)}, and "
                "loading that could run code; give the dump as PyTorch wrote it, or as JSON."
            )
        elif opcode not in ("PROTO", "FRAME", "STOP"):
            raise InputError(
                f"{self.source} is a pickle with more than plain data in it (instruction "
                f"{opcode}); give the dump as PyTorch wrote it, or as JSON."
            )

    def _take(self, count: int | None) -> list[Any]:
        """Pop the top `count` values, or all since the last mark."""
        start = self.marks.pop() if count is None else len(self.stack) - count
        if not 0 <= start <= len(self.stack):
            raise IndexError(start)
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def _remember(self, index: int) -> None:
        if not 0 <= index < MAX_PICKLE_STEPS:
            raise IndexError(index)
        self.memo[index] = self.stack[-1]


def _dictionary(items: list[Any]) -> dict[str, Any]:
    # Other keys could be made to collide, and no dump has any.
    pairs = zip(items[::2], items[1::2], strict=True)
    return {key: value for key, value in pairs if isinstance(key, str)}
