"""Lets one writer at a time change a folder. It needs only rename: Lustre may have no flock.

The lock is a folder that holds one workdir, which is named after the writer. A writer changes
things only by renames from or to its workdir. Taking over a lock renames the workdir, so a writer
that was wrongly taken for dead can do no harm when it wakes.
"""

import contextlib
import errno
import functools
import hashlib
import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path

STALE_SECONDS = 20.0
_POLL_SECONDS = 0.02
_RACE_LOST = (errno.EEXIST, errno.ENOTEMPTY, errno.ENOENT, errno.ESTALE)


def hidden(folder: Path, word: str) -> Path:
    """Return the path of one of placer's hidden files. In a folder like /tmp it is per user."""
    is_public = os.path.isdir(folder) and os.stat(folder).st_mode & stat.S_ISVTX
    return folder / (f".placer-{word}-{os.getuid()}" if is_public else f".placer-{word}")


def make_shared(path: Path, like: Path) -> None:
    """Make a folder that all who may write to `like` can clear away."""
    path.mkdir()
    mode = stat.S_IMODE(like.stat().st_mode)
    if not mode & stat.S_ISVTX:
        with contextlib.suppress(OSError):  # some file systems have no modes
            path.chmod(mode)


@contextlib.contextmanager
def locked(folder: Path, gives_up: Callable[[], object]) -> Iterator[Path]:
    """Lock a folder and yield the workdir. Raise InterruptedError if `gives_up()` ends the wait."""
    scratch = hidden(folder, "swap")
    workdir = scratch / "lock" / f"{_machine()}-{os.getpid()}-{secrets.token_hex(4)}"
    try:
        _acquire(workdir, gives_up)
        for left in (*workdir.iterdir(), *scratch.glob("bid-*")):
            remove(left)
        yield workdir
    finally:
        remove(workdir)
        for empty in (workdir.parent, scratch):
            with contextlib.suppress(OSError):
                empty.rmdir()


def remove(path: Path) -> None:
    if os.path.islink(path) or os.path.isfile(path):
        path.unlink(missing_ok=True)
    else:
        shutil.rmtree(path, ignore_errors=True)


def _acquire(workdir: Path, gives_up: Callable[[], object]) -> None:
    # Hosts' clocks differ, so a holder is stale once this one has watched it do nothing.
    last_seen, since = None, time.monotonic()
    while not _try_lock(workdir):
        try:
            for holder in workdir.parent.iterdir():
                if (seen := (holder, holder.stat().st_mtime_ns)) != last_seen:
                    last_seen, since = seen, time.monotonic()
                if _is_dead(holder.name) or time.monotonic() - since > STALE_SECONDS:
                    holder.rename(workdir)
                    return
        except OSError as error:
            if error.errno not in _RACE_LOST:
                raise
        if gives_up():
            raise InterruptedError(errno.EINTR, os.strerror(errno.EINTR))
        time.sleep(_POLL_SECONDS)


def _try_lock(workdir: Path) -> bool:
    scratch = workdir.parents[1]
    bid = scratch / f"bid-{workdir.name}"
    with contextlib.suppress(FileExistsError):
        make_shared(scratch, scratch.parent)
    try:
        for new in (bid, bid / workdir.name):
            make_shared(new, scratch.parent)
        bid.rename(workdir.parent)  # fails unless the lock is absent or empty
    except OSError as error:
        remove(bid)
        if error.errno not in _RACE_LOST:
            raise
    # Not the rename's result: over NFS, one that worked can report a failure.
    return workdir.is_dir()


def _is_dead(holder: str) -> bool:
    machine, _, rest = holder.partition("-")
    if machine == _machine():
        with contextlib.suppress(PermissionError):
            try:
                os.kill(int(rest.partition("-")[0]), 0)
            except ProcessLookupError:
                return True
    return False


@functools.cache
def _machine() -> str:
    """Return an ID that is the same wherever process IDs mean the same processes."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return hashlib.sha256(os.fsencode(os.uname().nodename + namespace)).hexdigest()[:12]
