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
    from rich.console import Console

_QUIET_SECONDS = 2
_LONGEST_SILENCE = 10
_FIRST_MESSAGE = "Reading the inputs"
_BAR_WIDTH = 30
_FEW_BYTES = 10**6


class _Screen(io.TextIOBase):
    """Standard output, without the spaces that Rich pads its lines with."""

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return sys.stdout.encoding

    def isatty(self) -> bool:
        return sys.stdout.isatty()

    def write(self, text: str) -> int:
        _print(re.sub(r" +\n", "\n", text))
        return len(text)


def console() -> "Console":
    from rich.console import Console

    return Console(file=cast(IO[str], _Screen()), highlight=False, markup=False, emoji=False)


def print_json(value: object) -> None:
    _print(json.dumps(value) + "\n")


def _print(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


def plan_files(paths: list[Path]) -> dict[str, object]:
    """The JSON keys that say what saving a plan did."""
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
    share = min(done / max(total, 1), 1)
    bar = ("━" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "·")
    announce(f"Reading the trace {bar} {share:.0%} of {total / 1e6:,.0f} MB")


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal; in a log, a line now and then once the work is long."""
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
