"""Standard output carries the result; progress goes to standard error."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

_QUIET_SECONDS = 2
_BAR_WIDTH = 30
_FEW_BYTES = 10**6


def console() -> "Console":
    from rich.console import Console

    class Screen(Console):
        def on_broken_pipe(self) -> None:
            self.quiet = True
            _stop_printing()

    return Screen(highlight=False, markup=False, emoji=False)


def print_json(value: object) -> None:
    try:
        print(json.dumps(value), flush=True)
    except BrokenPipeError:
        _stop_printing()


def _stop_printing() -> None:
    """A reader such as `head` has had enough, but files and the exit code are still owed."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def wrote(path: object, err: bool = False) -> None:
    from placer.report.figures import printable

    print(printable(f"Wrote {path}"), file=sys.stderr if err else sys.stdout)


_report: ContextVar[Callable[[str], None]] = ContextVar("report")


def report_reading(done: int, total: int) -> None:
    """Show a bar in the progress line that is open."""
    if total < _FEW_BYTES:
        return
    share = min(done / max(total, 1), 1)
    bar = ("━" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "·")
    _report.get(lambda _: None)(f"Reading the trace {bar} {share:.0%} of {total / 1e6:,.0f} MB")


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal; in a log, a line now and then once the work is long."""
    if sys.stderr.isatty():
        from rich.console import Console

        with Console(stderr=True).status("Reading the inputs") as status:
            _report.set(status.update)
            yield status.update
        return
    last_line = time.monotonic()

    def log(message: str) -> None:
        nonlocal last_line
        if time.monotonic() - last_line > _QUIET_SECONDS:
            last_line = time.monotonic()
            print(message, file=sys.stderr, flush=True)

    _report.set(log)
    yield log
