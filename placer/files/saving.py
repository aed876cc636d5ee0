"""Writes placer's files, and replaces only its own. docs/reference/formats.md has the rules."""

import contextlib
import enum
import io
import itertools
import logging
import os
import tarfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from placer.errors import InputError, some
from placer.files.atomic import is_in_transit, transaction
from placer.files.edits import with_edits
from placer.files.ledger import Entry, Ledger, digest, ledger_path, read_ledger
from placer.files.text import PathLike

_log = logging.getLogger("placer")
_inputs: ContextVar[Collection[PathLike]] = ContextVar("inputs", default=())


@dataclass(frozen=True, eq=False)
class Output:
    """The files that one kind of result may write in one folder."""

    kind: str
    folder: Path
    names: Collection[str]
    # The files that look like this kind's, for a folder with no ledger of them.
    look_alikes: Callable[[], Collection[str]] = tuple
    # Edits to these are carried over, if `may_carry(written, edited)`.
    editable: Collection[str] = ()
    may_carry: Callable[[bytes, bytes], bool] = lambda *_: True
    carry: Callable[[bytes, bytes, bytes], bytes] = with_edits
    # The folder whose edits are taken over, in place of this one's.
    edits_from: Path | None = None
    # A file that is replaced or removed is kept under this other name.
    kept_as: Mapping[str, str] = field(default_factory=dict)
    flag: str = "--out"

    @property
    def keeps_own_edits(self) -> bool:
        return self.edits_from is None or self.edits_from.resolve() == self.folder.resolve()


class _State(enum.Enum):
    OWN = enum.auto()
    MERGEABLE = enum.auto()
    UNRECORDED = enum.auto()
    EDITED = enum.auto()
    FOREIGN = enum.auto()


@contextlib.contextmanager
def protecting(inputs: Collection[PathLike]) -> Iterator[None]:
    """Keep these files from being replaced unasked in this block, even if placer wrote them."""
    token = _inputs.set(inputs)
    try:
        yield
    finally:
        _inputs.reset(token)


def one_file(kind: str, path: PathLike, opening: bytes = b"", flag: str = "--out") -> Output:
    """Describe an output of one file. A file that starts with `opening` is taken as placer's."""
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder; choose another {flag}.")
    target = Path(path)
    if os.path.islink(target) and not is_in_transit(target):
        target = Path(os.path.realpath(target))

    def look_alikes() -> list[str]:
        return [target.name] if opening and starts_with(target, opening) else []

    return Output(kind, target.parent, [target.name], look_alikes, flag=flag)


def starts_with(path: Path, opening: bytes) -> bool:
    if not os.path.isfile(path):
        return False
    with path.open("rb") as file:
        return file.read(len(opening)) == opening


def check(output: Output, force: bool = False) -> None:
    """Raise now, before the work, any error that saving the output would raise."""
    _check_place(output)
    with _refusing_os_errors(output):
        if output.folder.exists():
            # With the lock, since a writer that is under way would make the files look edited.
            with transaction(output.folder):
                _refuse_losses(output, _file_states(output, read_ledger(output.folder)), {}, force)


def save_file(output: Output, content: bytes, force: bool = False) -> None:
    save({output: dict.fromkeys(output.names, content)}, force)


def save(
    outputs: Mapping[Output, Mapping[str, bytes]],
    force: bool = False,
    *,
    queue: tuple[Path, Sequence[str]] | None = None,
) -> dict[Output, list[Path]]:
    """Write all or none, remove what each output wrote before and now lacks, and list the files.

    An output with no contents is withdrawn.
    `queue` is the folder that holds several outputs' folders, and the subfolders to note there.
    """
    first = next(iter(outputs))
    root = queue[0] if queue else first.folder
    for output in outputs:
        _check_place(output)
    written, notes = {}, list[str]()
    with (
        _refusing_os_errors(first),
        transaction(root, [output.folder for output in outputs]) as files,
    ):
        changes: dict[Path, bytes | None] = {}
        modes_from: dict[Path, Path] = {}
        for output, contents in outputs.items():
            own = _changes(output, contents, force, notes, modes_from)
            changes |= {output.folder / name: content for name, content in own.items()}
            names = (*contents, *output.kept_as.values())
            written[output] = [output.folder / x for x in names if own.get(x) is not None]
        if queue:
            ledger = read_ledger(root)
            ledger.jobs = sorted(queue[1])
            changes[ledger_path(root)] = ledger.dump()
        files.commit(changes, modes_from)
    for note in notes:
        _log.warning(note)
    return written


@contextlib.contextmanager
def _refusing_os_errors(output: Output) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {output.folder}: {error.strerror}; choose another {output.flag}."
        ) from None


def _check_place(output: Output) -> None:
    folder, other = output.folder, f"choose another {output.flag}"
    with _refusing_os_errors(output):
        nearest = next(x for x in (folder, *folder.absolute().parents) if os.path.lexists(x))
        if not nearest.is_dir():
            what = "a file, not a folder" if nearest.exists() else "a link that leads nowhere"
            raise InputError(f"{nearest} is {what}; {other}.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"Cannot write to {nearest}; {other}.")
        for path in (folder / name for name in output.names):
            if path.exists() and not path.is_file():
                what = "a folder" if path.is_dir() else "not a plain file"
                raise InputError(f"{path} is {what}; {other}.")


def _file_states(output: Output, ledger: Ledger) -> dict[str, _State]:
    """Return, for each of the output's files that exists, who wrote it and if it was edited."""
    present = [name for name in output.names if os.path.lexists(output.folder / name)]
    is_recorded = any(name in ledger.files for name in output.names)
    alike = output.look_alikes() if present and not is_recorded else ()
    states = {}
    for name in present:
        path, entry = output.folder / name, ledger.files.get(name)
        if path.is_symlink() or not (entry and entry.kind == output.kind):
            is_alike = name in alike and not path.is_symlink()
            states[name] = _State.UNRECORDED if is_alike else _State.FOREIGN
        elif digest(content := path.read_bytes()) == entry.sha256:
            states[name] = _State.OWN
        elif output.keeps_own_edits and _can_merge(output, entry, content):
            states[name] = _State.MERGEABLE
        else:
            states[name] = _State.EDITED
    return states


def _can_merge(output: Output, entry: Entry, content: bytes) -> bool:
    written = entry.unedited
    return written is not None and output.may_carry(written.encode("latin-1"), content)


def _refuse_losses(
    output: Output, states: Mapping[str, _State], contents: Mapping[str, bytes], force: bool
) -> None:
    """Raise if saving would overwrite an input, an edited file, or one that is not placer's."""
    if force:
        return
    inputs = {os.path.realpath(path) for path in _inputs.get()}
    for name, state in states.items():
        path = output.folder / name
        if os.path.realpath(path) in inputs:
            fault = "is an input of this command"
        elif state not in (_State.EDITED, _State.FOREIGN) or _holds(path, contents.get(name)):
            continue
        elif state is _State.EDITED:
            fault = "was changed after placer wrote it"
        else:
            part = "part of " if len(output.names) > 1 else ""
            fault = f"is not {part}an earlier {output.kind} of placer's"
        raise InputError(
            f"{path} {fault}, and would be overwritten; move it, choose another {output.flag}, or "
            "give --force."
        )


def _holds(path: Path, content: bytes | None) -> bool:
    is_alike = content is not None and path.is_file() and path.stat().st_size == len(content)
    return is_alike and path.read_bytes() == content


def _changes(
    output: Output,
    contents: Mapping[str, bytes],
    force: bool,
    notes: list[str],
    modes_from: dict[Path, Path],
) -> dict[str, bytes | None]:
    """Return the folder's new contents. A file with a user's text is as private as its source."""
    folder, ledger = output.folder, read_ledger(output.folder)
    states, new = _file_states(output, ledger), dict(contents)
    if contents:
        _refuse_losses(output, states, contents, force)
    for name, other in output.kept_as.items():
        is_free = force or states.get(other) not in (_State.FOREIGN, _State.EDITED)
        if states.get(name, _State.FOREIGN) is not _State.FOREIGN and is_free:
            new[other] = (folder / name).read_bytes()
    # A file of the earlier result that stayed behind would pass for part of this one.
    stay = {*new, *output.kept_as.values()}
    gone = [x for x, state in states.items() if x not in stay and state is not _State.FOREIGN]
    changes: dict[str, bytes | None] = dict.fromkeys(gone)
    entries = {x: y for x, y in ledger.files.items() if x not in gone and (folder / x).exists()}
    for name, content in new.items():
        entries[name], changes[name] = Entry(kind=output.kind, sha256=digest(content)), content
        if name not in output.editable:
            continue
        entries[name].unedited = content.decode("latin-1")
        source = (output.edits_from or folder) / name
        if (merged := _merged(output, source, content, notes)) is not None:
            changes[name], modes_from[folder / name] = merged, source
            # Edits that were only taken over are safe in their source, so they count as placer's.
            if states.get(name) is not _State.MERGEABLE:
                entries[name].sha256 = digest(merged)
    unsaved = [
        name
        for name, state in states.items()
        if (name in gone and state is not _State.OWN)
        or (name in new and state is _State.UNRECORDED and not _holds(folder / name, new[name]))
    ]
    if unsaved:
        backup = _backup_name(folder)
        changes[backup] = _archive(folder, unsaved)
        modes_from[folder / backup] = min((folder / name for name in unsaved), key=_shared_rights)
        notes.append(f"In case of edits, {folder / backup} keeps the earlier {some(unsaved)}.")
    ledger.files = dict(sorted(entries.items()))
    return changes | {ledger_path(folder).name: ledger.dump()}


def _merged(output: Output, path: Path, content: bytes, notes: list[str]) -> bytes | None:
    """Return `content` with the edits made to `path`, or None if there are none to carry over."""
    if not path.is_file():
        return None
    entry = read_ledger(path.parent).files.get(path.name)
    if entry is None or entry.unedited is None:
        if not output.keeps_own_edits:
            notes.append(f"Nothing records what placer wrote to {path}; copy any edits yourself.")
        return None
    written, edited = entry.unedited.encode("latin-1"), path.read_bytes()
    if edited == written:
        return None
    if not _can_merge(output, entry, edited):
        notes.append(f"The edits to {path} change the {output.kind} itself, and were left out.")
        return None
    notes.append(f"Carried over the edits to {path}.")
    return output.carry(written, edited, content)


def _shared_rights(path: Path) -> int:
    """Return the rights that a file gives to its group and to others."""
    return path.lstat().st_mode & 0o077


def _backup_name(folder: Path) -> str:
    names = (f"placer-backup-{number}.tar" for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(folder / name))


def _archive(folder: Path, names: Iterable[str]) -> bytes:
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w") as archive:
        for name in names:
            archive.add(folder / name, name)
    return sink.getvalue()
