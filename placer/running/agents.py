"""torchrun and accelerate, which start on each host and meet in torch's rendezvous.

They get a copy of the plug-in on PYTHONPATH, since their Python may not have placer.
"""

import io
import os
import shlex
import sys
import zipfile
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from placer.rendezvous.binding import BIND
from placer.running.attempt import Attempt, CommandLine

_COPY = "placer_rendezvous"
_ENTRY_POINTS = f"[torchrun.handlers]\nplacer-run = {_COPY}:take_over\n"


def plug_in_archive() -> bytes:
    """Return the plug-in as a zip file from which Python imports it, and torchrun loads it."""
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in resources.files("placer.rendezvous").iterdir():
            if file.name.endswith(".py"):
                archive.writestr(f"{_COPY}/{file.name}", file.read_bytes())
        archive.writestr(f"{_COPY}-1.dist-info/METADATA", f"Name: {_COPY}\nVersion: 1\n")
        archive.writestr(f"{_COPY}-1.dist-info/entry_points.txt", _ENTRY_POINTS)
    return sink.getvalue()


def ordered(attempt: Attempt) -> CommandLine:
    """Leave the planning to the plug-in, which also prints the verdict."""
    flags = attempt.flags
    words = [*flags.others, f"--time-limit={flags.seconds}", f"--out={flags.out}"]
    variables = {"PLACER_PLAN_FLAGS": shlex.join(words), "PYTHONPATH": _path_with_plug_in(attempt)}
    if (program := Path(sys.argv[0])).name == "placer":
        variables["PLACER_PROGRAM"] = str(program.absolute())
    return CommandLine(attempt.command, variables)


def bound(words: Sequence[str], attempt: Attempt) -> CommandLine:
    return CommandLine(words, {BIND: "1", "PYTHONPATH": _path_with_plug_in(attempt)})


def _path_with_plug_in(attempt: Attempt) -> str:
    """Put the plug-in first on PYTHONPATH, as a file in memory that lasts as long as the job."""
    descriptor = os.memfd_create("placer-plug-in", flags=0)
    os.write(descriptor, plug_in_archive())
    # The launcher takes over this process's ID, so its children can open the file too.
    path = f"{os.path.realpath('/proc/self')}/fd/{descriptor}"
    return os.pathsep.join(filter(None, (path, attempt.environment.get("PYTHONPATH"))))
