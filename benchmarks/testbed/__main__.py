"""Times one gloo job under torchrun's c10d and under the plug-in, beside placer's prediction.

The two launch lines differ in `--rdzv-backend` alone. It needs root, iproute2, PyTorch and an
otherwise idle machine, and takes about a quarter of an hour.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import placer
from benchmarks.slurm import Sandbox
from benchmarks.testbed import job
from benchmarks.testbed.network import Network, on_host, scattered

MEGABITS = 100
_WELL_NAMED = [[f"node{n:02}" for n in range(first, 17, 4)] for first in range(1, 5)]
CASES = {
    **{
        f"scattering {seed}, {4 // spines}:1": Network(scattered(4, 4, seed), spines, MEGABITS)
        for spines in (2, 1)
        for seed in (1, 2, 3)
    },
    "already in order, 2:1": Network(_WELL_NAMED, 2, MEGABITS),
}


class Run(NamedTuple):
    hosts: list[str]
    seconds: list[float]
    said: str

    def __str__(self) -> str:
        error = statistics.stdev(self.seconds) / math.sqrt(len(self.seconds))
        return f"{statistics.mean(self.seconds):.2f} ± {error:.2f}"


def launch(sandbox: Sandbox, hosts: list[str], backend: str, port: int, steps: int) -> Run:
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={len(hosts)}"]
    torchrun += [f"--rdzv-backend={backend}", f"--rdzv-endpoint={min(hosts)}:{port}"]
    torchrun += ["--run-path", "--start-method=fork"]  # so that each host imports torch only once

    def start(host: str) -> tuple[str, str]:
        done = sandbox.run(*on_host(host, *torchrun, job.__file__, str(steps)), seconds=600)
        if done.returncode:
            raise RuntimeError(f"{host} failed: {done.stderr[-2000:]}")
        return done.stdout, done.stderr

    with ThreadPoolExecutor(len(hosts)) as threads:
        out, err = map("".join, zip(*threads.map(start, hosts), strict=True))
    said = [line for line in err.splitlines() if line.startswith("placer:")]
    return Run(**json.loads(out), said=" ".join(said))


def measure(name: str, network: Network, seed: int, steps: int) -> str:
    with tempfile.TemporaryDirectory() as folder, Sandbox(Path(folder)) as sandbox:
        network.build(sandbox, seed)
        network.write_site_file(sandbox.folder / "site.toml")
        (sandbox.folder / "step.csv").write_text(job.traffic_table(len(network.hosts)))
        sandbox.env |= {
            "GLOO_SOCKET_IFNAME": "eth0",
            "OMP_NUM_THREADS": "1",
            "PLACER_FABRIC": "site.toml",
            "PLACER_PLAN_FLAGS": "--traffic step.csv",
        }
        stock = launch(sandbox, network.hosts, "c10d", 29400, steps)
        placed = launch(sandbox, network.hosts, "placer", 29401, steps)
        print(f"{name}: {placed.said}", file=sys.stderr)
        plan = placer.load_plan(*sandbox.folder.glob("placer-runs/*"))
    assert stock.hosts == sorted(network.hosts), "c10d sorts the hosts as text"
    assert placed.hosts == list(plan.placement.hosts), "the job ran as planned"
    before, after = plan.baselines["launcher-order"].seconds, plan.score.seconds
    ratio = statistics.mean(stock.seconds) / statistics.mean(placed.seconds)
    cells = name, stock, placed, f"{ratio:.2f}", f"{before:.2f}", f"{after:.2f}"
    return "| " + " | ".join(map(str, [*cells, f"{before / after:.2f}"])) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8, help="timed steps in each run")
    parser.add_argument("--only", default="", help="run the cases whose names have this text")
    asked = parser.parse_args()
    print("| Hosts | c10d, s | placer, s | Ratio | Predicted c10d | placer | Ratio |")
    print("|---|" + "---:|" * 6, flush=True)
    for seed, (name, network) in enumerate(CASES.items()):
        if asked.only in name:
            print(measure(name, network, seed, asked.steps), flush=True)


if __name__ == "__main__":
    main()
