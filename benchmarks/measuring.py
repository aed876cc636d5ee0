"""The wall time, CPU time and peak memory of a whole process."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

# Linux starts a child's peak memory at its parent's, so a bare interpreter does the starting.
_STOPWATCH = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - started, usage.ru_maxrss, sum(usage[:2]), file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""
_PEAK_UNITS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10


class Measured(NamedTuple):
    out: str
    seconds: float
    peak_mb: float  # never below a bare interpreter's, about 8
    cpu_seconds: float


def measure(command: Sequence[object], env: Mapping[str, str] | None = None) -> Measured:
    """`env` adds to the environment. Raises RuntimeError if the command fails."""
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder) / "figures"
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _STOPWATCH, figures, *map(str, command)],
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"exit code {done.returncode}: {done.stderr.strip()[-300:]}")
        seconds, peak, cpu = map(float, figures.read_text().split())
    return Measured(done.stdout, seconds, peak / _PEAK_UNITS_PER_MB, cpu)
