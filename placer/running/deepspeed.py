"""DeepSpeed's launcher, which numbers the hosts in the order of its hostfile."""

import os
import re
import subprocess
from collections.abc import Sequence

from placer.files.text import read_text
from placer.rendezvous.binding import NEAR_GPU
from placer.rendezvous.planner import PlannerError
from placer.running.attempt import Attempt, CommandLine
from placer.running.options import LauncherOption, long_option, split_line

_DEFAULT_HOSTFILE = "/job/hostfile"
_LETTERS = {"H": "hostfile", "i": "include", "e": "exclude"}
_SWITCHES = {
    *("module", "no_python", "no_local_rank", "no_ssh", "no_ssh_check", "force_multi", "save_pid"),
    *("elastic_training", "bind_cores_to_rank", "quiet", "q"),
}
_HOST = re.compile(r"^[ \t]*([^\s#]\S*)\s+slots=(\d+)", re.MULTILINE)
# DeepSpeed starts this as each rank's script, with --local_rank before the other arguments.
_BINDER = f"""\
import os, sys
words = sys.argv[1:]
own = [words.pop(0)] if words[0].startswith("--local_rank=") else []
command = [sys.executable, "-u", words[0], *own, *words[1:]]
os.execvp("sh", ["sh", "-c", {NEAR_GPU!r}, "sh", *command])
"""


def ordered(attempt: Attempt) -> CommandLine:
    line = split_line(attempt.command, _read)
    line.refuse(("include", "exclude", "no_ssh", "elastic_training"))
    if (line.value("launcher") or "pdsh").lower() != "pdsh":
        raise PlannerError("of DeepSpeed's launchers only pdsh follows the hostfile's order")
    slots = dict(_HOST.findall(read_text(line.value("hostfile") or _DEFAULT_HOSTFILE)))
    names = list(slots)
    # Their default, -1, means all.
    limits = [int(line.value(*x) or -1) for x in (["num_nodes"], ["num_gpus", "num_accelerators"])]
    hosts = names[: limits[0]] if limits[0] > 0 else names
    sizes = {limits[1]} if limits[1] > 0 else {int(slots[name]) for name in hosts}
    if len(sizes) != 1:
        raise PlannerError("the hostfile's hosts do not all have the same number of slots")
    if (order := attempt.ordered(hosts, sizes.pop())) == hosts:
        return CommandLine(attempt.command)
    text = "".join(f"{name} slots={slots[name]}\n" for name in [*order, *names[len(hosts) :]])
    hostfile = attempt.write("run.hostfile", text.encode())
    return CommandLine([*line.without("hostfile"), f"--hostfile={hostfile}", *line.command])


def bound(words: Sequence[str], attempt: Attempt) -> CommandLine:
    line = split_line(words, _read)
    binder = attempt.write("near_gpu.py", _BINDER.encode())
    # pdsh hands the path to a shell unquoted, on hosts that must be able to read it.
    is_plain = attempt.folder and re.fullmatch(r"[\w./+=,:@-]+", binder)
    if line.value("module", "no_python") is not None or not is_plain:
        raise PlannerError("DeepSpeed needs a Python script, and an --out of plain characters")
    if os.path.isfile(hostfile := line.value("hostfile") or _DEFAULT_HOSTFILE):
        _require_on_each([name for name, _ in _HOST.findall(read_text(hostfile))], binder, attempt)
    return CommandLine([*line.without(), binder, *line.command])


def _require_on_each(hosts: Sequence[str], path: str, attempt: Attempt) -> None:
    """Raise PlannerError unless all hosts can read a file. Each may have its own working folder."""
    words = ["pdsh", "-S", "-R", "ssh", "-f", "1024", "-w", ",".join(hosts), f"test -r {path}"]
    try:
        subprocess.run(
            words,
            env=attempt.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=attempt.flags.seconds,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        raise PlannerError(f"not every host can read {path}; give --out a shared folder") from None


def _read(words: Sequence[str]) -> LauncherOption:
    name = words[0].lstrip("-").partition("=")[0]
    return long_option(words, _LETTERS.get(name, name), 0 if name in _SWITCHES else 1)
