"""Runs one function over many files: in other processes, or on a Dask cluster."""

import contextlib
import functools
import os
import signal
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor
from typing import TypeVar

from placer.errors import InputError, quoted
from placer.tracing.input.sources import Source

Result = TypeVar("Result")

CONNECT_SECONDS = 10.0
WORKER_WAIT_SECONDS = 60.0


def usable_cores() -> int:
    import loky

    return int(loky.cpu_count())


def in_processes(
    read: Callable[[Source], Result], sources: Sequence[Source], processes: int
) -> Generator[Result, None, None]:
    """Read the sources in other processes and yield in order. Closing ends the processes."""
    # Unlike multiprocessing, loky neither forks a threaded process nor runs the script again.
    import loky

    # The parent alone answers Ctrl-C.
    ignore_interrupts = functools.partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    pool = loky.ProcessPoolExecutor(processes, initializer=ignore_interrupts)
    try:
        for future in [pool.submit(read, source) for source in sources]:
            yield future.result()
    except BrokenExecutor:
        raise InputError(
            "A process that was reading the traces died, perhaps for lack of memory; read fewer "
            "at once by setting LOKY_MAX_CPU_COUNT=1."
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def on_cluster(
    read: Callable[[Source], Result], sources: Sequence[Source], scheduler: str
) -> Generator[Result, None, None]:
    """Read the sources on a Dask cluster and yield in order. Closing cancels what is left."""
    try:
        import distributed
    except ImportError:
        raise InputError(
            "--scheduler needs Dask, which is not installed; run pip install 'placer[dask]'."
        ) from None
    where = f"--scheduler {quoted(scheduler)}"
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError):
        raise InputError(
            f"No Dask scheduler answers at {where}; check that it is running, and give its "
            "address as tcp://HOST:PORT."
        ) from None
    with contextlib.closing(client):
        try:
            client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise InputError(
                f"{where} had no workers for {WORKER_WAIT_SECONDS:g} seconds; start some with "
                "`dask worker`."
            ) from None
        try:
            for future in [client.submit(_read_on_worker, read, s, pure=False) for s in sources]:
                if isinstance(result := future.result(), InputError):
                    raise result
                yield result
        except InputError:
            raise
        except Exception as error:  # Dask passes on whatever a remote machine raised.
            raise InputError(
                f"The cluster at {where} failed with {quoted(repr(error), 120)}; check that the "
                "scheduler and workers are running, with the same placer and Dask as here."
            ) from None


def _read_on_worker(read: Callable[[Source], Result], source: Source) -> Result | InputError:
    """Read a file on a Dask worker. A refusal is returned, so that it is not logged as a crash."""
    if not os.path.isfile(source.path) or os.path.getsize(source.path) != source.size:
        return InputError(
            f"A Dask worker does not see {source.path} as it is here ({source.size:,} bytes); put "
            "the finished traces on a file system that every worker mounts at the same path."
        )
    try:
        return read(source)
    except InputError as error:
        return error
