"""Starts the `placer` command, and ends it with a code and a sentence, whatever happens.

It imports almost nothing, so that Ctrl-C is handled from the start.
"""

import contextlib
import errno
import gc
import os
import signal
import sys
import time
from collections.abc import Iterator

from . import exits

# How a lack of memory reaches us from the loader, from threads, and from C++.
_NO_MEMORY = (
    "failed to map segment",
    "cannot allocate memory",
    "can't start new thread",
    "failed to launch worker thread",
    "bad_alloc",
)


def tune_process() -> None:
    # Imports and large inputs make many objects and little garbage, so collect less often.
    gc.set_threshold(100_000)
    # Nothing here multiplies large matrices, and idle BLAS threads spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit. With no `arguments`, also take over the signals and streams."""
    if arguments is None and sys.argv[1:2] == ["run"]:
        _run_job(sys.argv[2:])
    sys.exit(_as_program() if arguments is None else _run(arguments))


def _run_job(words: list[str]) -> None:
    """Become the job of `placer run`, before anything can fail or change its environment.

    Return if the words name no job, so that the usual help or error follows.
    """
    end = words.index("--") if "--" in words else 0
    flags, command = (words[:end], words[end + 1 :]) if "--" in words else ([], words)
    if command and not command[0].startswith("-") and not {"-h", "--help"} & set(flags):
        from placer.running.starting import run

        sys.exit(run(flags, command))


def _as_program() -> int:
    # Libraries turn KeyboardInterrupt into other errors or swallow it, so keep a record.
    interrupts: list[int] = []

    def interrupt(number: int, _: object) -> None:
        interrupts.append(number)
        sys.unraisablehook = lambda _: None
        raise KeyboardInterrupt

    is_heeded = signal.getsignal(signal.SIGINT) is not signal.SIG_IGN
    try:
        try:
            if is_heeded:
                signal.signal(signal.SIGINT, interrupt)
            tune_process()
            from .streams import guard_streams, lost_output

            guard_streams()
            code = _run(None)
            if reason := lost_output():
                _say(f"Cannot write standard output: {reason}; the files asked for were written.")
                code = code or exits.FAILED
        finally:
            if is_heeded:
                signal.signal(signal.SIGINT, lambda *_: os._exit(exits.INTERRUPTED))
    except BaseException as error:
        if not (interrupts or isinstance(error, KeyboardInterrupt)):
            raise
        return exits.INTERRUPTED
    # The process is ending, and a last collection of the libraries' objects is slow.
    gc.freeze()
    return exits.INTERRUPTED if interrupts else code


def _run(arguments: list[str] | None) -> int:
    from placer.errors import DoesNotFitError, PlacerError

    started = time.monotonic()
    try:
        from .app import app

        app(arguments, prog_name="placer", obj=started)
    except SystemExit as stop:
        return int(stop.code or 0)
    except Exception as error:
        if any(map(_is_lack_of_memory, _chain(error))):
            code = exits.FAILED
            message = "placer ran out of memory; run it where it has more, or on a smaller input."
        elif isinstance(error, PlacerError):
            code = exits.DOES_NOT_FIT if isinstance(error, DoesNotFitError) else exits.BAD_INPUT
            message = str(error)
        else:
            raise
    else:
        return 0
    # Out of the handler, so that what the failed work held is free again.
    _say(message)
    return code


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and its causes, since readers take Arrow's lack of memory for damage."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _is_lack_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    # A ValueError may quote the user's input.
    return not isinstance(error, ValueError) and any(x in str(error).lower() for x in _NO_MEMORY)


def _say(message: str) -> None:
    with contextlib.suppress(MemoryError):
        print("Error:", "".join(c if c.isprintable() else "?" for c in message), file=sys.stderr)
