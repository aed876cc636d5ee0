"""Gives each attempt to start a job a folder of its own, so that a restart destroys no evidence."""

import contextlib
import itertools
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from .facts import HostFacts
from .planner import HostOrder

RECORD = "launch.txt"


def new_attempt(parent: str, environment: Mapping[str, str]) -> Path | None:
    """Make the next folder, such as `777.2` for a job's third attempt; None if that fails."""
    job = environment.get("SLURM_JOB_ID") or time.strftime("%Y%m%d-%H%M%S")
    stem = re.sub(r"[^\w-]", "-", job)
    with contextlib.suppress(OSError):
        Path(parent).mkdir(parents=True, exist_ok=True)
        for number in itertools.count():
            with contextlib.suppress(FileExistsError):
                (folder := Path(parent, f"{stem}.{number}")).mkdir()
                return folder
    return None


def record(folder: Path | None, hosts: Sequence[HostFacts], order: HostOrder) -> None:
    """Note the order in which the job really started, whether or not it was planned."""
    if folder:
        lines = [f"# placer: {order.message}", *(hosts[at].name for at in order.hosts)]
        with contextlib.suppress(OSError):
            (folder / RECORD).write_text("\n".join(lines) + "\n", "utf-8", errors="replace")
