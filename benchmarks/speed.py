"""How long whole commands take, from a cold start and a warm one, and as the job grows."""

import json
import random
import statistics
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.contenders import PLACER
from benchmarks.measuring import measure
from benchmarks.results import Row

_BUSY = "plan --model llama-70b --gpus 3072 --tp 8 --pp 8 --hosts 700"
_BUSY += " --exclude gpu0[00-69][0,3,7],gpu0[0-6][1,4,7][1-2]"
COMMANDS = {
    "help": "--help",
    "headline": "plan --model llama-70b --gpus 3072",
    "deepseek": "plan --model deepseek-v3 --gpus 2048",
    "busy": _BUSY,
    "busy-cold": _BUSY,
    "scale-1x": "plan --model llama-405b --gpus 10240 --tp 8 --pp 16",
    "scale-10x": "plan --model llama-405b --gpus 102400 --tp 8 --pp 16",
    "plan-16k": "plan --model llama-405b --gpus 16384 --tp 8 --pp 16 --hosts 2304",
    "repair-16k": "repair PLAN.json --available gpu[0000-2303] --failed EIGHT_HOSTS",
}
_REPEATS = 3


def time_command(case: str) -> Row:
    """The median of a few runs. A cold run has an empty Numba cache, so it compiles."""
    with tempfile.TemporaryDirectory() as scratch:
        words, runs = COMMANDS[case].split(), []
        if words[0] == "repair":
            words = _repair_of_eight(Path(scratch, "before"))
        for repeat in range(_REPEATS):
            folder = Path(scratch, str(repeat))
            outputs = [] if case == "help" else ["--json", "--out", folder / "plan"]
            env = {"NUMBA_CACHE_DIR": str(folder)} if case.endswith("-cold") else {}
            runs.append(measure([*PLACER, *words, *outputs], env))
        row = {
            "command": f"placer {COMMANDS[case]}",
            "seconds": statistics.median(run.seconds for run in runs),
            "peak_mb": statistics.median(run.peak_mb for run in runs),
        }
        if words[0] == "repair":
            row["healthy_moved"] = _healthy_moved(
                Path(scratch, "before"), folder / "plan", words[-1]
            )
    return row | ({"solver": json.loads(runs[-1].out)["solver"]} if outputs else {})


def _repair_of_eight(folder: Path) -> list[str]:
    measure([*PLACER, *COMMANDS["plan-16k"].split(), "--out", folder])
    failed = random.Random(1).sample((folder / "hosts.txt").read_text().split(), 8)
    return ["repair", str(folder), "--available", "gpu[0000-2303]", "--failed", ",".join(failed)]


def _healthy_moved(before: Path, after: Path, failed: str) -> int:
    old, new = (pd.read_csv(folder / "ranks.csv")[["host", "gpu"]] for folder in (before, after))
    return int(((old != new).any(axis=1) & ~old["host"].isin(failed.split(","))).sum())


def warm_up() -> None:
    """Fill Numba's cache, so that no timed run but the cold one pays for compiling."""
    with tempfile.TemporaryDirectory() as folder:
        measure([*PLACER, *_BUSY.split(), "--oversubscription", "3", "--out", folder])
