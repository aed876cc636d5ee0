"""Open MPI's mpirun."""

import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence

from placer.files.text import read_text
from placer.rendezvous.binding import NEAR_GPU
from placer.rendezvous.planner import PlannerError
from placer.running.attempt import Attempt, CommandLine
from placer.running.options import LauncherLine, LauncherOption, long_option, split_line
from placer.running.tasks import TaskCommand

_RANKS = ("np", "n", "c")
_HOSTFILE = ("hostfile", "machinefile")
_HOSTS = ("host", "H")
_PER_HOST = ("npernode", "N")
_CHOOSE_RANKS = (
    *("rank-by", "rankfile", "rf", "app", "bynode", "pernode", "npersocket", "ppr", "nolocal"),
    *("cpus-per-proc", "cpus-per-rank", "default-hostfile"),
)
_ONE_VALUE = {
    *(*_RANKS, *_HOSTFILE, *_HOSTS, *_PER_HOST, "map-by", "rank-by", "bind-to", "x", "wdir", "wd"),
    *("prefix", "path", "output", "output-filename", "display", "tune", "am", "timeout", "stdin"),
    *("cpu-set", "cpu-list", "rankfile", "rf", "app", "npersocket", "ppr", "default-hostfile"),
    *("cpus-per-proc", "cpus-per-rank"),
}
_TWO_VALUES = {"mca", "gmca", "omca", "prtemca", "pmixmca"}
_HOST_BY_HOST = re.compile(r"slot|core|socket|package|numa|ppr:(\d+):node", re.IGNORECASE)


def ordered(attempt: Attempt) -> CommandLine:
    line = _split(attempt.command, attempt)
    line.refuse(_CHOOSE_RANKS)
    mapping = _HOST_BY_HOST.fullmatch(line.value("map-by") or "slot")
    settings = [*attempt.environment, *(x.value for x in line.options if x.name in _TWO_VALUES)]
    if not mapping or any("rmaps" in setting for setting in settings):
        raise PlannerError("mpirun has a mapping that does not simply fill one host after another")
    if not _binds_as_in_sequence(line):
        raise PlannerError(
            "mpirun would bind the ranks to other CPUs; give --bind-to and --map-by the same value"
        )
    slots = _slots(line, attempt)
    if per_host := line.count(*_PER_HOST) or int(mapping[1] or 0):
        slots = dict.fromkeys(slots, per_host)
    if len(sizes := set(slots.values())) != 1 or not (per_host := sizes.pop()):
        raise PlannerError("mpirun's hosts do not all have the same stated number of slots")
    ranks = line.count(*_RANKS) or per_host * len(slots)
    if ranks % per_host or ranks > per_host * len(slots):
        raise PlannerError(f"{ranks} ranks do not fill hosts of {per_host} slots")
    # Open MPI starts with the host that it runs on.
    hosts = sorted(slots, key=lambda name: not attempt.is_own(name))[: ranks // per_host]
    task = TaskCommand(line.command, attempt.environment)
    has_agent = per_host == 1 and task.starts_agent
    if has_agent and task.backend:
        raise PlannerError("torchrun's rendezvous numbers the hosts; use --rdzv-backend=placer")
    if (order := attempt.ordered(hosts, task.agent_ranks if has_agent else per_host)) == hosts:
        return CommandLine(attempt.command)
    hostfile = attempt.write(
        "mpirun.hostfile", "".join(f"{x}\n" * per_host for x in order).encode()
    )
    kept = line.without(*_RANKS, *_HOSTFILE, *_HOSTS, *_PER_HOST, "map-by")
    # Any other mapping may follow the order of a Slurm allocation.
    own = ["-np", str(ranks), "--hostfile", hostfile, "--map-by", "seq"]
    return CommandLine([*kept, *own, *line.command])


def bound(words: Sequence[str], attempt: Attempt) -> CommandLine:
    line = _split(words, attempt)
    if TaskCommand(line.command, attempt.environment).starts_agent:
        raise PlannerError("mpirun starts another launcher, whose ranks need different CPUs")
    return CommandLine([*line.without(), "sh", "-c", NEAR_GPU, "sh", *line.command])


def _binds_as_in_sequence(line: LauncherLine) -> bool:
    """Return whether `--map-by seq` leaves each local rank on the CPUs that it would have had."""
    mapping, binding = (
        (line.value(name) or "").lower().partition(":")[0] for name in ("map-by", "bind-to")
    )
    if binding in ("none", mapping) or mapping in ("slot", "ppr"):
        return True
    return not mapping and binding in ("socket", "package", "numa")


def _slots(line: LauncherLine, attempt: Attempt) -> dict[str, int]:
    """Return the slots of each host, in order; 0 where Open MPI would count the cores."""
    slots, hostfile = Counter[str](), line.value(*_HOSTFILE)
    listed = [x for each in line.options if each.name in _HOSTS for x in each.value.split(",")]
    if listed and hostfile:
        raise PlannerError("mpirun has both a hostfile and a list of hosts")
    for name, _, count in (entry.partition(":") for entry in listed):
        slots[name] += int(count or 1)
    if hostfile:
        rows = [x.partition("#")[0].split() for x in read_text(hostfile).splitlines()]
        repeats = Counter(row[0] for row in rows if row)
        for name, *more in filter(None, rows):
            stated = re.fullmatch(r"slots=(\d+)( max[-_]slots=\d+)?", " ".join(more))
            if more and not stated:
                raise PlannerError(f"{hostfile} says more of {name} than its slots")
            slots[name] += int(stated[1]) if stated else int(repeats[name] > 1)
    if slots:
        return slots
    even = re.fullmatch(r"(\d+)(\(x\d+\))?", attempt.environment.get("SLURM_TASKS_PER_NODE", ""))
    return dict.fromkeys(attempt.allocation(), int(even[1]) if even else 0)


def _split(words: Sequence[str], attempt: Attempt) -> LauncherLine:
    version = subprocess.run(
        [words[0], "--version"],
        env=attempt.environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=attempt.flags.seconds,
    )
    if not re.search(rb"Open ?(MPI|RTE)", version.stdout):
        raise PlannerError(f"{words[0]} is not Open MPI's; `placer plan` writes MPICH's hostfile")
    line = split_line(words, _read)
    # An unknown option's value would be taken for the program.
    if ":" in line.command or (not shutil.which(line.command[0]) and "/" not in line.command[0]):
        raise PlannerError("mpirun's options cannot be told from the one program that it starts")
    return line


def _read(words: Sequence[str]) -> LauncherOption:
    name = words[0].lstrip("-").partition("=")[0]
    if name in _TWO_VALUES:
        return long_option(words, name, 2)
    return long_option(words, name, 1 if name in _ONE_VALUE else 0)
