"""Standard streams that cannot fail, since files and the exit code are owed whoever listens."""

import io
import os
import sys
from typing import Any, TextIO

_failures: dict[int, OSError] = {}


class _FailureRecordingFile(io.FileIO):
    def write(self, data: Any) -> int:
        if self.fileno() not in _failures:
            try:
                return super().write(data)
            except OSError as error:
                _failures[self.fileno()] = error
        return len(data)


def guard_streams() -> None:
    # Fill closed ones, or a file that is opened later would get what is printed.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdout, sys.stderr = _stream(1, sys.stdout), _stream(2, sys.stderr)


def _stream(number: int, old: TextIO | None) -> TextIO:
    # A name that the terminal's encoding lacks must not cost the result.
    return io.TextIOWrapper(
        io.BufferedWriter(_FailureRecordingFile(number, "w", closefd=False)),
        encoding=old.encoding if old else "utf-8",
        errors="backslashreplace",
        line_buffering=number == 2 or os.isatty(number),
    )


def lost_output() -> str | None:
    """Say why standard output is incomplete, unless a reader such as `head` closed it."""
    sys.stdout.flush()
    error = _failures.get(1)
    return error.strerror if error and not isinstance(error, BrokenPipeError) else None
