"""Standard output carries the result; progress goes to standard error."""

import contextlib
import io
import json
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from placer.progress import announce, listening

if TYPE_CHECKING:
    from placer.report.screens.terminal import Screen

_QUIET_SECONDS = 2
_LONGEST_SILENCE = 10
_FIRST_MESSAGE = "Reading the inputs"
_BAR_WIDTH = 30
_FEW_BYTES = 10**6


class _UnpaddedOutput(io.TextIOBase):
    """Standard output, without the spaces that Rich pads its lines with."""

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return sys.stdout.encoding

    def isatty(self) -> bool:
        return sys.stdout.isatty()

    def write(self, text: str) -> int:
        print(re.sub(r" +\n", "\n", text), end="", flush=True)
        return len(text)


def screen() -> "Screen":
    from placer.report.screens.terminal import Screen

    return Screen(cast(IO[str], _UnpaddedOutput()))


def print_json(value: object) -> None:
    # One write, so that the lines of `verify`'s ranks do not interleave.
    print(json.dumps(value) + "\n", end="", flush=True)


def plan_files(paths: list[Path]) -> dict[str, object]:
    """Return the JSON keys that say which files saving a plan wrote and replaced."""
    from placer.planning.saved.plan_file import replaced_by

    replaced = replaced_by(paths)
    return {"files": [str(path) for path in paths], "replaced": replaced and replaced._asdict()}


def wrote(path: object, err: bool = False) -> None:
    from placer.report.figures import printable

    print(printable(f"Wrote {path}"), file=sys.stderr if err else sys.stdout)


def report_reading(done: int, total: int) -> None:
    """Show a bar in the progress line that is open."""
    if total < _FEW_BYTES:
        return
    share = min(done / total, 1)
    bar = ("━" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "·")
    announce(f"Reading the trace {bar} {share:.0%} of {total / 1e6:,.0f} MB")


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Show progress: a spinner on a terminal, or else a line now and then in long work."""
    if sys.stderr.isatty():
        from rich.console import Console

        with Console(stderr=True).status(_FIRST_MESSAGE) as status, listening(status.update):
            yield status.update
        return
    started = last_line = time.monotonic()
    latest, ended = _FIRST_MESSAGE, threading.Event()

    def show(line: str, after: float) -> None:
        nonlocal last_line
        if time.monotonic() - last_line > after:
            last_line = time.monotonic()
            print(line, file=sys.stderr, flush=True)

    def log(message: str) -> None:
        nonlocal latest
        show(latest := message, _QUIET_SECONDS)

    def repeat() -> None:
        while not ended.wait(_LONGEST_SILENCE / 10):
            show(f"{latest} (running for {time.monotonic() - started:,.0f} s)", _LONGEST_SILENCE)

    threading.Thread(target=repeat, daemon=True).start()
    try:
        with listening(log):
            yield log
    finally:
        ended.set()
