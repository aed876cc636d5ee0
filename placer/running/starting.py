"""Rewrites a launch line if that can be done, and then becomes it."""

import contextlib
import os
import re
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from placer.errors import PlacerError
from placer.rendezvous.host import say
from placer.rendezvous.planner import PlanFlags, PlannerError
from placer.running import agents, deepspeed, ft_launcher, mpirun, srun
from placer.running.attempt import Attempt, CommandLine

_CANNOT_RUN, _NOT_FOUND = 126, 127  # as in a shell


class Rewriter(NamedTuple):
    ordered: Callable[[Attempt], CommandLine]
    bound: Callable[[Sequence[str], Attempt], CommandLine]


_AGENT = Rewriter(agents.ordered, agents.bound)
_MPIRUN = Rewriter(mpirun.ordered, mpirun.bound)
_REWRITERS = {
    "srun": Rewriter(srun.ordered, srun.bound),
    "mpirun": _MPIRUN,
    "mpiexec": _MPIRUN,
    "deepspeed": Rewriter(deepspeed.ordered, deepspeed.bound),
    "accelerate": _AGENT,
    "torchrun": _AGENT,
    "ft_launcher": Rewriter(ft_launcher.ordered, agents.bound),
}


def run(flags: Sequence[str], command: Sequence[str]) -> int:
    """Replace this process by the command. Return a shell's exit code if it cannot be started."""
    # Ctrl-C ends the launch as it would end the launcher, with no traceback.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    environment = _own_environment()
    line, message = rewritten(flags, command, environment)
    if message:
        say(message)
    # Python ignores these two, and an ignored signal would stay so.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for words, variables in ((line.words, line.variables), (command, {})):
        try:
            os.execvpe(words[0], list(words), {**environment, **variables})
        except OSError as error:
            failure = error
    say(f"cannot run {command[0]}: {failure.strerror}.")
    return _NOT_FOUND if isinstance(failure, FileNotFoundError) else _CANNOT_RUN


def rewritten(
    flags: Sequence[str], command: Sequence[str], environment: Mapping[str, str]
) -> tuple[CommandLine, str]:
    """Return what to start, and the line for the user. No error keeps the job from starting."""
    line, attempt = CommandLine(command), Attempt(command, PlanFlags(), environment)
    rewriter = _rewriter_of(command)
    try:
        if not rewriter:
            raise PlannerError(f"{command[0]} is none of {', '.join(_REWRITERS)}")
        own = [word for word in flags if word != "--bind"]
        attempt = Attempt(command, PlanFlags.from_environment(environment, own), environment)
        line = rewriter.ordered(attempt)
    except Exception as error:
        attempt.give_up(_reason(error))
    message = attempt.message
    if rewriter and "--bind" in flags:
        try:
            near = rewriter.bound(line.words, attempt)
            line = CommandLine(near.words, {**line.variables, **near.variables})
        except Exception as error:
            message += f" --bind has no effect, because {_reason(error)}."
    return line, "" if attempt.is_quiet else message.strip()


def _rewriter_of(command: Sequence[str]) -> Rewriter | None:
    if re.search(r"^\S*python\S* (-\w )*-m torch\.distributed\.(run|launch) ", " ".join(command)):
        return _AGENT
    return _REWRITERS.get(Path(command[0]).name.removesuffix(".openmpi"))


def _reason(error: Exception) -> str:
    is_worded = isinstance(error, PlannerError | PlacerError)
    return str(error).rstrip(".") if is_worded else f"of an error: {error!r}"


def _own_environment() -> dict[str, str]:
    """Return the variables that this process was given, without the locale that Python adds."""
    with contextlib.suppress(OSError):
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
        pairs = (os.fsdecode(entry).partition("=") for entry in entries)
        return {name: value for name, equals, value in pairs if name and equals}
    return dict(os.environ)
