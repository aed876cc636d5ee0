"""Puts a few lines of shell before the command of srun's tasks, and leaves the rest as it was."""

import base64
import re
from collections.abc import Sequence

from placer.rendezvous.planner import PlannerError
from placer.running.agents import plug_in_archive
from placer.running.attempt import Attempt, CommandLine
from placer.running.options import LauncherLine

# Not found through PATH, which `--export=NONE` leaves out.
_SHELL = "/bin/sh"
_ARCHIVE = "PLACER_PLUG_IN"
_SHELL_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)

# Unlike a shell, srun also finds a program in the working folder.
_FIND_PROGRAM = """\
if ! command -v "$1" >/dev/null && [ -x "./$1" ]; then
  placer_program=./$1; shift; set -- "$placer_program" "$@"
fi
"""
# This runs inside the container, which may see neither placer nor the plan's folder.
_WITH_PLUG_IN = f"""\
if {{ [ ! -r "$0" ] || [ "${{0#*:}}" != "$0" ]; }} && [ -n "${_ARCHIVE}" ]; then
  placer_file=$({{ mktemp || mktemp -p /tmp || mktemp -p /dev/shm; }} 2>/dev/null) &&
    printf %s "${_ARCHIVE}" | base64 -d >"$placer_file"
fi
unset {_ARCHIVE}
export PYTHONPATH="${{placer_file:-$0}}${{PYTHONPATH:+:$PYTHONPATH}}"
"""


def wrapped(
    srun: Sequence[str],
    line: LauncherLine,
    attempt: Attempt,
    before: str,
    has_plug_in: bool = False,
    start: str = 'exec "$@"',
) -> CommandLine:
    """Return `srun` with a task that runs the text `before`, and then starts the line's command."""
    if line.value("bcast") is not None or "SLURM_BCAST" in attempt.environment:
        raise PlannerError("srun's --bcast would send a shell in the place of the program")
    name, variables = "sh", {}
    if has_plug_in:
        archive = plug_in_archive()
        name, before = attempt.write("plug-in.zip", archive), _WITH_PLUG_IN + before
        text = base64.b64encode(archive).decode()
        exported = line.value("export") or attempt.environment.get("SLURM_EXPORT_ENV", "ALL")
        if "ALL" in exported.upper().split(","):
            variables[_ARCHIVE] = text
        else:
            before = f"{_ARCHIVE}={text}\n{before}"
    restore = ""
    # A wrapper of ours further in does this itself.
    if not (line.command[0] == _SHELL and _FIND_PROGRAM in "".join(line.command[2:3])):
        restore, carried = _carried_past_shell(attempt, line.command[0])
        variables |= carried
    script = before + _FIND_PROGRAM + restore + start
    return CommandLine([*srun, _SHELL, "-c", script, name, *line.command], variables)


def _carried_past_shell(attempt: Attempt, program: str) -> tuple[str, dict[str, str]]:
    """Return the text and the variables that bring back those whose names dash would drop.

    Bash exports its functions, such as `module`, under such names.
    """
    odd = [f"{k}={v}" for k, v in attempt.environment.items() if not _SHELL_NAME.fullmatch(k)]
    if not odd:
        return "", {}
    if "=" in program:
        raise PlannerError(f"env cannot start {program}, whose name has a =")
    carried = {f"PLACER_CARRIED_{at}": setting for at, setting in enumerate(odd)}
    settings = " ".join(f'${{{name}+"${name}"}}' for name in carried)
    return f'set -- /usr/bin/env -- {settings} "$@"\nunset {" ".join(carried)}\n', carried
