"""Runs a plan's megatron.sh or torchtitan.sh on a stand-in for Python that shows what it got."""

import shlex
from typing import NamedTuple

import numpy as np

import placer
from placer.fabric.placement import Placement
from placer.launch.frameworks.registry import plan_flags
from placer.launch.frameworks.wrapper import framework_script
from tests.launch.plans import shell

_PYTHON = """\
#!/bin/sh
[ "$1" != -c ] || exec echo "$TORCHTITAN"
printf '%s\\0' "${CUDA_DEVICE_MAX_CONNECTIONS-}" "${UB_SKIPMC-}" "$@"
"""


class Launched(NamedTuple):
    words: list[str]  # after the training script's name
    variables: dict[str, str]
    said: str
    status: int


def in_order(job, fabric=None, **flags):
    ranks = job.parallelism.world
    fabric = fabric or placer.load_fabric(gpus=ranks, **flags)
    return Placement(fabric, *np.divmod(np.arange(ranks), fabric.gpus_per_host))


def wrapper(folder, framework, job, fabric=None, **flags):
    """Gives launch(words, **variables). `before` is the command that precedes the words."""
    found = plan_flags(job, in_order(job, fabric, **flags))[framework]
    script = folder / f"{framework}.sh"
    script.write_text(framework_script(framework, found))
    (folder / "python").write_text(_PYTHON)
    (folder / "python").chmod(0o755)

    def launch(words="", before=("./python", "train.py"), **variables):
        words = shlex.split(words) if isinstance(words, str) else words
        run = shell("sh", script, *before, *words, cwd=folder, **variables)
        got = run.stdout.split("\0")[:-1]
        names = "CUDA_DEVICE_MAX_CONNECTIONS", "UB_SKIPMC"
        exported = {name: value for name, value in zip(names, got, strict=False) if value}
        return Launched(got[3:], exported, run.stderr, run.returncode)

    return launch
