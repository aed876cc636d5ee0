"""A command that a script would start, and the files that it can see."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from placer.workload.readers.shell.doubt import cause_in

_BATCH_LINE = re.compile(r"^#SBATCH[ \t]+([^#\n]*)", re.MULTILINE)
_BATCH_OPTION = re.compile(r"(?<!\S)(--[\w-]+(?=[= \t])|-[Nn])[= \t]*(?:[\w.-]+:)*(\d+)(?!\S)")
_BATCH_VARIABLES = {
    "--nodes": ("SLURM_NNODES", "SLURM_JOB_NUM_NODES"),
    "-N": ("SLURM_NNODES", "SLURM_JOB_NUM_NODES"),
    "--ntasks": ("SLURM_NTASKS", "SLURM_NPROCS"),
    "-n": ("SLURM_NTASKS", "SLURM_NPROCS"),
    "--ntasks-per-node": ("SLURM_NTASKS_PER_NODE",),
    "--gpus-per-node": ("SLURM_GPUS_PER_NODE", "SLURM_GPUS_ON_NODE"),
    "--gres": ("SLURM_GPUS_ON_NODE",),
    "--gpus-per-task": ("SLURM_GPUS_PER_TASK",),
}


class ShellCommand(NamedTuple):
    words: list[str]  # those of the launchers that lead to it come first
    variables: Mapping[str, list[str]]
    script: Path
    written: Mapping[str, str]  # the text of each file that the script writes, by name

    def find(self, name: str) -> Path | None:
        """Look for a file in the working folder, and then beside the script."""
        working = "".join(self.variables.get("PWD", ()))
        folders = "." if cause_in(working) else working, self.script.parent
        paths = (Path(folder, name) for folder in folders)
        found = next((path for path in paths if os.path.isfile(path)), None)
        return (
            found.relative_to(here) if found and found.is_relative_to(here := Path.cwd()) else found
        )


def batch_variables(text: str) -> dict[str, list[str]]:
    """Return the variables that Slurm would set, given a script's #SBATCH lines."""
    found = dict(_batch_numbers(text))
    if "SLURM_NNODES" in found and "SLURM_NTASKS_PER_NODE" in found:
        tasks = found["SLURM_NNODES"] * found["SLURM_NTASKS_PER_NODE"]
        found = {"SLURM_NTASKS": tasks, "SLURM_NPROCS": tasks} | found
    return {name: [str(number)] for name, number in found.items()}


def _batch_numbers(text: str) -> Iterator[tuple[str, int]]:
    for line in _BATCH_LINE.findall(text):
        for option, number in _BATCH_OPTION.findall(line[:1000]):
            if option != "--gres" or "gpu" in line:
                yield from ((name, int(number)) for name in _BATCH_VARIABLES.get(option, ()))
