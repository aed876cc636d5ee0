"""Slurm's host states, GPU counts and partitions, as sinfo and scontrol both print them."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from placer.errors import InputError, quoted, some, suggest
from placer.fabric.importers.host_states import HostReport, HostState, check_records
from placer.fabric.state.hostlist import expand
from placer.files.text import PathLike

_NOT_UP = "in a partition that is not up"
# These flags say how a host joined the cluster. Any other flag or mark keeps jobs off it.
_HARMLESS_FLAG = re.compile(r"\+(?:cloud|dynamic\w*)\b")
_RESOURCE = re.compile(r"(?:[^,(]++|\([^)]*+\)?)++")
_GPU = re.compile(r"gpu(?::[^:()]*+|:\(null\))*?[:=]([0-9]{1,4})(?:\(([^()]*)\))?")
_GPU_TYPE = re.compile(r"(?:^|[,/])gpu:(?!no_consume)([^:(),=]*[a-z][^:(),=]*)[:=][0-9]")
_LONGEST_GRES = 500
_MOST_GRES = 4096


class Gpus(NamedTuple):
    total: int
    indexes: frozenset[int] | None


class HostsInState(NamedTuple):
    """Hosts in one state."""

    hosts: list[str]
    state: HostState
    partitions: Sequence[str]
    is_up: bool = True


class GpusByGres(dict[str, Gpus]):
    """A cache that parses each different GRES list of a file once."""

    def __missing__(self, gres: str) -> Gpus:
        check_records(len(self) + 1, "different GRES lists", _MOST_GRES)
        return self.setdefault(gres, gpus_in(gres))


def gpus_in(gres: str) -> Gpus:
    """Count the GPUs in a list such as `gpu:a100:2(IDX:0,3),nic:4`, and read their indexes."""
    if len(gres) > _LONGEST_GRES:
        raise InputError(f"{quoted(gres)} is too long to be a host's resources; check the file.")
    total, indexes = 0, set[int]()
    for item in _RESOURCE.findall(gres.lower()):
        if item.startswith(("gpu:", "gpu=")):
            if not (found := _GPU.fullmatch(item)):
                raise InputError(
                    f"{quoted(item)} is not a whole count of GPUs; save the output again, with "
                    "columns that are wide enough."
                )
            total += int(found[1])
            if listed := re.fullmatch(r"idx:([0-9,-]+)", found[2] or ""):
                indexes.update(map(int, expand(f"[{listed[1]}]", 64)))
    return Gpus(total, frozenset(indexes) if len(indexes) == total else None)


def gpu_type(gres: str) -> str:
    """Return the `a100` of `gpu:a100:4`, or "" if no type is given."""
    found = _GPU_TYPE.search(gres.lower())
    return found[1] if found else ""


@functools.lru_cache(maxsize=4096)
def host_state(state: str, gpus: int | None, used: Gpus | None, gres: str) -> HostState:
    """Interpret a Slurm state. A mixed host has free GPUs only if `used` is known."""
    state = _HARMLESS_FLAG.sub("", state.lower())
    if state == "idle" or (state in ("mix", "mixed") and used is not None and gpus != 0):
        count, indexes = used or (0, None)
        return HostState("", gpus, count, indexes, gpu_type(gres))
    return HostState(state if re.fullmatch(r"[!-~]{1,60}", state) else quoted(state), gpus)


def report(rows: list[HostsInState], where: PathLike, partition: str | None) -> HostReport:
    """Merge the rows into a report on the hosts of one partition."""
    # A cluster that lists no GPUs at all does not schedule them.
    has_gpus = any(row.state.gpus for row in rows)
    wanted = _partition(rows, where, partition, has_gpus)
    states: dict[str, HostState] = {}
    for row in rows:
        state = row.state if has_gpus or row.state.gpus is None else row.state._replace(gpus=None)
        for host in row.hosts:
            # Where rows disagree, the busier one counts.
            known = states.setdefault(host, state)
            if not known.reason and (state.reason or state.used > known.used):
                states[host] = state
    if wanted is None:
        return HostReport(str(where), states)
    hosts = {
        host: states[host] if row.is_up else HostState(_NOT_UP)
        for row in rows
        if wanted in row.partitions
        for host in row.hosts
    }
    return HostReport(str(where), hosts)


def _partition(
    rows: list[HostsInState], where: PathLike, asked: str | None, has_gpus: bool
) -> str | None:
    names = list(dict.fromkeys(name for row in rows for name in row.partitions))
    if asked:
        if not names:
            raise InputError(f"{where} has no PARTITION column; leave out --partition.")
        return find_partition(asked, names, where)
    members: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        if row.is_up and (row.state.gpus or not has_gpus):
            for name in row.partitions:
                members[name].update(row.hosts)
    choices = [name for name, hosts in members.items() if hosts] or names[:1]
    # No choice is needed among partitions that hold the same GPUs.
    if any(members[name] != members[choices[0]] for name in choices):
        raise InputError(
            f"{where} lists {len(names)} partitions ({some(names, 8)}); choose one with "
            "--partition."
        )
    return choices[0] if choices else None


def find_partition(asked: str, names: list[str], where: PathLike) -> str:
    asked = asked.rstrip("*")
    found = [asked] if asked in names else [n for n in names if n.lower() == asked.lower()]
    if len(found) != 1:
        raise InputError(f"{where} has no partition {quoted(asked)}; {suggest(asked, names[:999])}")
    return found[0]
