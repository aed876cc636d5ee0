"""Host files: plain lists, and the forms that Slurm, DeepSpeed, Open MPI and MPICH read."""

import itertools
import re
from typing import NamedTuple

from placer.errors import InputError, located, quoted
from placer.fabric.state.hostlist import expand, expand_hosts
from placer.files.text import PathLike, content_lines
from placer.limits import MAX_GPUS, MAX_NAMES, MAX_UNMATCHED_NAMES

SLURM_STATES = (
    "idle|alloc|allocated|mix|mixed|down|drain|drained|draining|drng|comp|completing|resv|reserved"
    "|maint|fail|failg|failing|plnd|planned|futr|future|inval|unk|unknown|npc|perfctrs|blocked"
    "|boot|reboot|pow_dn|pow_up|power_down|power_up|powered_down|powering_down|powering_up"
)
_SETTING = re.compile(r"\s([A-Za-z_-]+)\s*=\s*(\S+)")
_COUNTED = re.compile(r"([^*:]+)[*:]\s*([0-9]+)")
_ITEM = re.compile(r"(?:[^\s,;\[]++|\[[^\]]*+\]?)++")
_TITLES = {"host", "hosts", "hostname", "hostnames", "node", "nodes", "nodelist", "name"}
_STATE = re.compile(rf"({SLURM_STATES}|ready|notready|busy|free)(\W.*)?", re.IGNORECASE)
_LONGEST_TITLE = 200
_PLAIN_NAME = re.compile(r"[A-Za-z][\w.-]{0,62}", re.ASCII)
_NUMBERED_WORD = re.compile(r"[A-Za-z][-_.]?[0-9\[]")


class HostLine(NamedTuple):
    """One mention of a host, with whatever the line says about it."""

    name: str
    where: str  # the file and line, or the flag
    slots: int | None = None
    gpus: tuple[int, ...] | None = None
    nics: tuple[int, ...] | None = None


def check_plausible(names: int, known_hosts: int, where: PathLike) -> None:
    """Refuse a list far longer than the fabric: it is a mistake, and would be slow to read."""
    if names > max(MAX_UNMATCHED_NAMES, 2 * known_hosts):
        raise InputError(
            f"{where} has {names:,} entries, but the fabric has {known_hosts:,} hosts; check it."
        )


def read_host_file(text: str, path: PathLike, known_hosts: int) -> list[HostLine]:
    """Return every mention of a host, in order."""
    check_plausible(len(set(text.split("\n"))), known_hosts, path)
    found: list[HostLine] = []
    # A file with a line per rank repeats each line, which is parsed once.
    for line, repeats in itertools.groupby(content_lines(text), key=lambda pair: pair[1]):
        if not found and _is_title(line):
            continue
        numbers = [number for number, _ in itertools.islice(repeats, MAX_NAMES + 1)]
        where, count = f"{path}, line {numbers[0]}", len(numbers)
        if _PLAIN_NAME.fullmatch(line) and len(found) + count <= MAX_NAMES:  # nearly all are
            found += [HostLine(line, where)] * count
            continue
        with located(where):
            _refuse_columns(line)
            found += _hosts(line, where, (MAX_NAMES - len(found)) // count) * count
    return found


def _is_title(line: str) -> bool:
    if len(line) > _LONGEST_TITLE or "=" in line or _NUMBERED_WORD.search(line):
        return False
    return not _TITLES.isdisjoint(re.split(r"[\s\"',;:]+", line.lower()))


def _refuse_columns(line: str) -> None:
    """Refuse a table's row. Read as a list of names, it would make busy hosts look free."""
    items = _items(line)
    if len(items) < 2:
        return
    if state := next(filter(_STATE.fullmatch, items), None):
        raise InputError(
            f"{quoted(state)} is a state, but this is no table that placer reads; give the output "
            "of sinfo or of `kubectl get nodes -o json`, or list only the hosts."
        )
    counts = [item for item in items if item.isdecimal()]
    if 0 < len(counts) < len(items):
        raise InputError(
            f"{quoted(counts[0])} could be a host or a count; write a count as in `HOST slots=8`."
        )


def _items(line: str) -> list[str]:
    names = _ITEM.finditer(re.sub("[\"'\u201c\u201d]", "", _SETTING.sub("", line)))
    items = [item[0] for item in itertools.islice(names, MAX_NAMES + 1)]
    if len(items) > MAX_NAMES:
        raise InputError(f"the line is past the limit of {MAX_NAMES:,} names; check the file.")
    return items


def read_host_line(line: str, where: str, most: int = MAX_NAMES) -> list[HostLine]:
    """Read the hosts of one line, such as `n[1-4] slots=8`, `n5*8`, `n5:8` or `n6 gpus=0-3`."""
    with located(where):
        return _hosts(line, where, most)


def _hosts(line: str, where: str, most: int) -> list[HostLine]:
    given = _SETTING.findall(line)
    settings = {key.lower().replace("-", "_"): value for key, value in given}
    if unknown := sorted(settings.keys() - {"slots", "max_slots", "gpus", "nics"}):
        raise InputError(f"{quoted(unknown[0])} is not known; use slots=, gpus= or nics=.")
    if len(settings) < len(given) or "".join(_SETTING.split(line)[3::3]).strip():
        raise InputError("a setting is repeated, or a host follows one; start a new line there.")
    slots = _count(settings["slots"]) if "slots" in settings else None
    gpus, nics = (_indexes(settings[key]) if key in settings else None for key in ("gpus", "nics"))
    found: list[HostLine] = []
    for item in _items(line):
        counted = _COUNTED.fullmatch(item)
        names = expand_hosts(counted[1] if counted else item, most - len(found))
        count = _count(counted[2]) if counted else slots
        found += [HostLine(name, where, count, gpus, nics) for name in names]
    return found


def check_indexes(indexes: tuple[int, ...], count: int, line: HostLine, noun: str) -> None:
    """Refuse a GPU or NIC that the line's host does not have."""
    if max(indexes) >= count:
        hint = ", or give a count as slots=" if noun == "GPU" else ""
        raise InputError(
            f"{line.where}: {line.name} has no {noun} {max(indexes)}; list {noun}s from 0 to "
            f"{count - 1}{hint}."
        )


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,7}", text) or int(text) > MAX_GPUS:
        raise InputError(f"{quoted(text)} is not a number of GPUs; give a whole number.")
    return int(text)


def _indexes(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(index) for index in expand(f"[{text.strip('[]')}]", 4096))
    except ValueError:
        raise InputError(f"{quoted(text)} is not a list of indexes; write as in 0-3,6.") from None
