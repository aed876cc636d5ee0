"""Ties a command that was copied from a report to the plan that the report shows."""

import hashlib
import shlex
from pathlib import Path

from placer.launch import shell
from placer.launch.environment import nccl_variables
from placer.launch.settings import Launchable

CHECK = "is-plan.sh"


def plan_id(job: Launchable) -> str:
    """Equal for plans that launch the same job on the same GPUs, whenever they were made."""
    workload, placement = job.workload, job.placement
    facts = workload.name, workload.job, placement.slots, job.settings, job.spares
    text = repr((*facts, nccl_variables(placement)))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def check_script(job: Launchable) -> str:
    own = plan_id(job)
    return shell.script(
        f"Fails unless this folder holds the plan with the given ID: sh {CHECK} ID",
        f'[ "$1" != {own} ] || exit 0\n'
        f'echo "$(dirname -- "$0") holds plan {own}, not $1; make that plan again, or draw this '
        'one with placer report." >&2\n'
        "exit 2\n",
    )


def check_command(job: Launchable, folder: Path) -> str:
    return f"sh {shlex.quote(str(folder / CHECK))} {plan_id(job)}"
