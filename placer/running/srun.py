"""srun, with a task for each rank, or with a launcher such as torchrun on each host."""

import base64
import contextlib
import functools
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from placer.rendezvous.binding import BIND, NEAR_GPU
from placer.rendezvous.host import NODE_RANK, VERDICT
from placer.rendezvous.planner import PlannerError
from placer.running.agents import plug_in_archive
from placer.running.attempt import Attempt, CommandLine
from placer.running.options import LauncherLine, LauncherOption, long_option, split_line

_HELP_LINE = re.compile(r"^ +(?:-(\w),? +)?--([\w-]+)(=|\[=| [a-z<]|)", re.MULTILINE)
_CHOOSE_HOSTS = ("nodelist", "nodefile", "exclude", "relative", "het-group", "multi-prog", "jobid")
_AGENT = re.compile(r"\b(torchrun|torch\.distributed\.(run|launch)|accelerate|ft_launcher)\b")
_C10D = re.compile(r"rdzv[-_]backend[\"'= ]+(c10d|placer)\b", re.IGNORECASE)
_RANKS_PER_HOST = re.compile(r"--nproc[-_]per[-_]node[\"'= ]+(\d+)")
_MOST_SCRIPT_BYTES = 2**20
_ARCHIVE = "PLACER_PLUG_IN"

# Unlike a shell, srun also finds a program in the working folder.
_FIND_PROGRAM = """\
if ! command -v "$1" >/dev/null && [ -x "./$1" ]; then
  placer_program=./$1; shift; set -- "$placer_program" "$@"
fi
"""
# This runs inside the container, which may see neither placer nor the plan's folder.
_WITH_PLUG_IN = f"""\
if [ ! -r "$0" ] && [ -n "${_ARCHIVE}" ]; then
  placer_file=$({{ mktemp || mktemp -p /tmp || mktemp -p /dev/shm; }} 2>/dev/null) &&
    printf %s "${_ARCHIVE}" | base64 -d >"$placer_file"
fi
unset {_ARCHIVE}
export PYTHONPATH="${{placer_file:-$0}}${{PYTHONPATH:+:$PYTHONPATH}}"
{_FIND_PROGRAM}"""
_IN_TASK_ORDER = f"""\
export {NODE_RANK}="$SLURM_PROCID" CROSS_SLURM_PROCID="${{CROSS_SLURM_PROCID:-$SLURM_PROCID}}"
"""


def ordered(attempt: Attempt) -> CommandLine:
    hosts = attempt.allocation()
    line = _split(attempt.command, attempt)
    _refuse_other_layouts(line, attempt, len(hosts))
    tasks = _tasks_per_host(line, attempt, len(hosts))
    text = _text_of(line.command)
    has_agent = tasks == 1 and _may_start_agent(line.command, text)
    # c10d sorts the hosts as text, and finds its own master. Elsewhere scripts name the first host.
    is_c10d = has_agent and bool(_C10D.search(text)) and "ft_launcher" not in text
    ranks = tasks
    if tasks == 1:
        ranks = int(found[1]) if (found := _RANKS_PER_HOST.search(text)) else 0
    order = attempt.ordered(sorted(hosts) if is_c10d else hosts, ranks, keeps_first=not is_c10d)
    if order == hosts and not has_agent:
        return CommandLine(attempt.command)

    hostfile = attempt.write("srun.hostfile", "".join(f"{x}\n" * tasks for x in order).encode())
    # The part after the colon says how tasks spread inside a host.
    _, colon, in_host = (line.value("distribution") or "").partition(":")
    words = [
        *line.without("nodes", "ntasks", "distribution"),
        f"--distribution=arbitrary{colon}{in_host}",
        f"--nodelist={hostfile}",
        f"--ntasks={len(order) * tasks}",
    ]
    if not has_agent:
        return CommandLine([*words, *line.command])
    wrapped = _with_plug_in(words, _IN_TASK_ORDER, line.command, attempt)
    if not is_c10d:
        return wrapped
    # Only the plug-in can tell that c10d has taken the order.
    verdict, attempt.message = attempt.message, ""
    return CommandLine(wrapped.words, {**wrapped.variables, VERDICT: verdict})


def bound(words: Sequence[str], attempt: Attempt) -> CommandLine:
    line = _split(words, attempt)
    own = _split(attempt.command, attempt).command
    if _AGENT.search(_text_of(own)):
        return _with_plug_in(line.without(), f"export {BIND}=1\n", line.command, attempt)
    return CommandLine([*line.without(), "sh", "-c", _FIND_PROGRAM + NEAR_GPU, "sh", *line.command])


def _with_plug_in(
    srun: Sequence[str], exports: str, command: Sequence[str], attempt: Attempt
) -> CommandLine:
    archive = plug_in_archive()
    script, path = f'{_WITH_PLUG_IN}{exports}exec "$@"', attempt.write("plug-in.zip", archive)
    variables = {_ARCHIVE: base64.b64encode(archive).decode()}
    return CommandLine([*srun, "sh", "-c", script, path, *command], variables)


def _refuse_other_layouts(line: LauncherLine, attempt: Attempt, hosts: int) -> None:
    line.refuse(_CHOOSE_HOSTS)
    variables = attempt.environment
    if ":" in line.command or "SLURM_HET_SIZE" in variables:
        raise PlannerError("the job is heterogeneous")
    spread = line.value("distribution") or variables.get("SLURM_DISTRIBUTION", "block")
    if "SLURM_HOSTFILE" in variables or spread.split(":")[0] not in ("block", "*"):
        raise PlannerError("srun already has a distribution or a hostfile")
    if line.count("nodes") not in (None, hosts):
        raise PlannerError(f"srun uses {line.count('nodes')} of the job's {hosts} hosts")


def _tasks_per_host(line: LauncherLine, attempt: Attempt, hosts: int) -> int:
    """Work out how many tasks srun would start on each host, as its own defaults do."""
    variables = attempt.environment
    inherited = {x: int(variables.get(f"SLURM_{x}", 0)) for x in ("NTASKS", "NTASKS_PER_NODE")}
    per_host, tasks = line.count("ntasks-per-node", "tasks-per-node"), line.count("ntasks")
    if per_host and not tasks and inherited["NTASKS"] not in (0, per_host * hosts):
        # Slurm's versions differ in which of the two counts wins.
        raise PlannerError(f"the job has {inherited['NTASKS']} tasks; give srun --ntasks too")
    per_host = per_host or inherited["NTASKS_PER_NODE"]
    tasks = tasks or inherited["NTASKS"] or per_host * hosts
    if not tasks:
        if line.value("gpus-per-task", "ntasks-per-gpu") or "SLURM_NTASKS_PER_GPU" in variables:
            raise PlannerError("the number of tasks follows from the GPUs; give srun --ntasks")
        tasks = hosts
    if tasks % hosts or (per_host and tasks > per_host * hosts):
        raise PlannerError(f"{tasks} tasks do not spread evenly over {hosts} hosts")
    return tasks // hosts


def _text_of(command: Sequence[str]) -> str:
    """Return the command's words, and the text of the shell scripts that it names."""
    texts = [" ".join(command)]
    for word in texts[0].split()[:20]:
        with contextlib.suppress(OSError, ValueError):
            if (path := Path(word)).is_file() and path.suffix != ".py":
                with path.open("rb") as file:
                    start = file.read(_MOST_SCRIPT_BYTES)
                if b"\0" not in start:
                    texts.append(re.sub(r"(?m)^\s*#.*", "", start.decode(errors="replace")))
    return "\n".join(texts)


def _may_start_agent(command: Sequence[str], text: str) -> bool:
    """A script that only the container can see may start one too."""
    return bool(_AGENT.search(text)) or not Path(command[0]).name.startswith("python")


def _split(words: Sequence[str], attempt: Attempt) -> LauncherLine:
    printed = _help_of(words[0], attempt)
    takes_value = {name: bool(mark) and mark != "[=" for _, name, mark in printed}
    takes_value |= {"tasks-per-node": True, "container": True}
    letters = {letter: name for letter, name, _ in printed if letter}

    def read(rest: Sequence[str]) -> LauncherOption:
        word = rest[0]
        if word.startswith("--"):
            name, equals, _ = word[2:].partition("=")
            fitting = (
                [name] if name in takes_value else [x for x in takes_value if x.startswith(name)]
            )
            if len(fitting) == 1:
                return long_option(rest, fitting[0], takes_value[fitting[0]])
            if equals or rest[1].startswith("-"):
                return LauncherOption(name, "", rest[:1])
        elif name := letters.get(word[1:2], ""):
            if takes_value[name]:
                return (
                    LauncherOption(name, word[2:], rest[:1])
                    if word[2:]
                    else long_option(rest, name, 1)
                )
            if not any(takes_value.get(letters.get(x, "")) for x in word[2:]):
                return LauncherOption(name, word[2:], rest[:1])
        raise PlannerError(f"`srun --help` does not say whether {word} takes a value")

    return split_line(words, read)


@functools.cache
def _help_of(program: str, attempt: Attempt) -> list[tuple[str, str, str]]:
    """Return srun's options, with those of plug-ins such as pyxis: letter, name and value mark."""
    printed = subprocess.run(
        [program, "--help"],
        env=attempt.environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=attempt.flags.seconds,
    )
    return _HELP_LINE.findall(printed.stdout.decode(errors="replace"))
