"""Changes many files at once, however the process ends; see docs/reference/formats.md.

One rename changes one name. So each name first becomes a link, through `now`, to its old content.
One rename turns `now` to the new contents, and each link then becomes a plain file again. At every
step the names read as all old or all new, and the next writer tidies up after one that was killed.
"""

import contextlib
import errno
import functools
import os
import secrets
import shutil
import signal
import stat
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from placer.files.locking import hidden, locked, make_shared, remove

_ENDINGS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")
_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


@contextlib.contextmanager
def transaction(root: Path, subfolders: Iterable[Path] = ()) -> Iterator["Transaction"]:
    """Lock a folder and these folders directly in it, and yield a way to change their files."""
    with _signals_held() as caught, contextlib.ExitStack() as stack:

        def lock(folder: Path) -> Path:
            for missing in [x for x in (folder, *folder.parents) if not x.exists()][::-1]:
                missing.mkdir(exist_ok=True)
                stack.push(functools.partial(_remove_if_failed, missing))
            return stack.enter_context(locked(folder, lambda: caught))

        workdirs = {root: lock(root)}
        unsettled = (root / path.name for path in _stage(root).glob("new/*") if path.is_dir())
        for folder in sorted({*subfolders, *filter(Path.is_dir, unsettled)} - {root}):
            workdirs[folder] = lock(folder)
        changes = Transaction(root, workdirs)
        changes.settle()
        yield changes


class Transaction:
    def __init__(self, root: Path, workdirs: Mapping[Path, Path]) -> None:
        self._root, self._workdirs, self._stage = root, workdirs, _stage(root)

    def commit(
        self, contents: Mapping[Path, bytes | None], modes_from: Mapping[Path, Path]
    ) -> None:
        """Write the files, and remove those whose content is None.

        A file gets the mode and group of its entry in `modes_from`, or of the one that it replaces.
        """
        draft = self._workdirs[self._root] / "draft"
        self._draft(draft, contents, modes_from)
        has_links = _try_link("old", draft / "now")
        draft.rename(self._stage)
        try:
            if has_links:
                now = self._stage.resolve() / "now"
                for path in contents:
                    target = os.path.relpath(now / self._name(path), path.parent.resolve())
                    self._link(target, path, self._workdirs[path.parent])
                self._link("new", self._stage / "now", self._workdirs[self._root])
            else:
                self._replace_in_turn(contents)
        finally:
            self.settle()

    def settle(self) -> None:
        """Make each link a plain file with the content that it has now."""
        for folder, workdir in self._workdirs.items():
            with os.scandir(folder) as entries:
                links = [folder / entry.name for entry in entries if entry.is_symlink()]
            for path in filter(is_in_transit, links):
                self._put(path, path, workdir)
        if self._stage.exists():
            # NFS cannot remove a file that is open, so earlier trash may linger.
            trash = self._workdirs[self._root] / f"trash-{secrets.token_hex(4)}"
            self._stage.rename(trash)
            remove(trash)

    def _name(self, path: Path) -> Path:
        return path.relative_to(self._root)

    def _draft(
        self, draft: Path, contents: Mapping[Path, bytes | None], modes_from: Mapping[Path, Path]
    ) -> None:
        make_shared(draft, self._root)
        for side in ("old", "new"):
            for folder in self._workdirs:
                make_shared(draft / side / self._name(folder), folder)
        for path, content in contents.items():
            for workdir in self._workdirs.values():
                os.utime(workdir)  # a sign of life for writers that wait
            if path.exists():
                _duplicate(path, draft / "old" / self._name(path))
            if content is not None:
                _write(draft / "new" / self._name(path), content, modes_from.get(path, path))

    def _link(self, target: str, path: Path, workdir: Path) -> None:
        (workdir / "link").unlink(missing_ok=True)
        os.symlink(target, workdir / "link")
        os.replace(workdir / "link", path)

    def _put(self, source: Path, path: Path, workdir: Path) -> None:
        """Give `path` the content of `source`, or remove it if there is none."""
        (workdir / "file").unlink(missing_ok=True)
        if source.exists():
            _duplicate(source, workdir / "file")
            os.replace(workdir / "file", path)
        elif os.path.lexists(path):
            os.replace(path, workdir / "file")

    def _replace_in_turn(self, paths: Iterable[Path]) -> None:
        """Replace the files one by one, on a file system with no symbolic links."""

        def show(side: str) -> None:
            for path in paths:
                self._put(self._stage / side / self._name(path), path, self._workdirs[path.parent])

        try:
            show("new")
        except OSError:
            show("old")
            raise


def is_in_transit(path: Path) -> bool:
    """Return whether the path is a temporary link of an unfinished transaction."""
    try:
        return any(part.startswith(".placer-swap") for part in Path(os.readlink(path)).parts)
    except OSError:
        return False


def _stage(root: Path) -> Path:
    return hidden(root, "swap") / "files"


def _write(path: Path, content: bytes, like: Path) -> None:
    """Write a new file to disk, with the owner, group and mode of `like` where that is allowed."""
    with path.open("xb") as file:
        # There may be no such file, or no right to give its owner or its group.
        with contextlib.suppress(OSError):
            status = like.stat()
            for owner in ((-1, status.st_gid), (status.st_uid, -1)):
                with contextlib.suppress(OSError):
                    os.fchown(file.fileno(), *owner)
            os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _duplicate(source: Path, copy: Path) -> None:
    try:
        os.link(source.resolve(), copy)
    except OSError:  # another user's file, another device, or no hard links
        shutil.copy2(source, copy)


def _try_link(target: str, path: Path) -> bool:
    try:
        os.symlink(target, path)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        return False
    return True


def _remove_if_failed(folder: Path, error_type: object, *_: object) -> None:
    if error_type:
        with contextlib.suppress(OSError):
            folder.rmdir()


@contextlib.contextmanager
def _signals_held() -> Iterator[list[int]]:
    """Put off the signals that end a process until the block ends, so that it can tidy up."""
    caught: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, lambda received, _: caught.append(received))
        for number in (signal.Signals[name] for name in _ENDINGS)
        if is_main and signal.getsignal(number) not in (None, signal.SIG_IGN)
    }
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for received in caught:
            signal.raise_signal(received)
