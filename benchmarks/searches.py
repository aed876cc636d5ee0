"""Set the published Llama 3 and GPT-3 runs beside the search's best, and time the search.

The table is one for `placer estimate --runs`, with a `model` column. The model, GPUs, batch,
sequence length and precision stay as published, and both sides are placed on the default preset.
"""

import argparse
import resource
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.measuring import measure
from benchmarks.step_times import PUBLISHED_RUNS
from placer.fabric.load import load_fabric
from placer.parallelize.layouts import layout_in_words
from placer.solve import TRIAL, Rules, SolveOptions, place, prepare
from placer.studies.runs import PublishedRun, load_runs
from placer.studies.searching import search
from placer.workload.workload import Workload

_HELD = ("seq_len", "global_batch", "precision", "grad_dtype")
_TIMED = (
    "search --model llama-70b --gpus 3072",
    "search --model llama-70b --gpus 3072 --oversubscription 4",
    "search --model deepseek-v3 --gpus 2048",
    "plan --model llama-70b --gpus 3072",
    "plan --model deepseek-v3 --gpus 2048",
)


def compared(run: PublishedRun) -> str:
    job, gpu = run.fastest(), run.fabric.gpu
    gpus, nic_gbps = job.parallelism.world, run.fabric.description.host.nic_gbps
    fabric = load_fabric(gpus=gpus, gpu=gpu.name, gpu_memory=gpu.memory_gb, nic_gbps=nic_gbps)
    published = place(
        prepare(Workload(run.run_id, job), fabric, Rules(), 0), TRIAL, SolveOptions()
    ).chosen.score.seconds
    held = {name: getattr(job, name) for name in _HELD}
    best = search(job.model, gpus, fabric, top=1, **held).configurations[0]
    return (
        f"| {run.run_id} | {layout_in_words(job)} | {published:.2f} | {layout_in_words(best.job)} "
        f"| {best.score.seconds:.2f} | {published / best.score.seconds - 1:+.1%} |"
    )


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(command: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        out = ["--out", folder] if command.startswith("plan") else []
        before = _cpu_seconds()
        found = measure([sys.executable, "-m", "placer", *command.split(), *out])
    return f"| `placer {command}` | {found.seconds:.1f} | {_cpu_seconds() - before:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.searches", description=__doc__)
    parser.add_argument("table", nargs="?", type=Path, default=PUBLISHED_RUNS, metavar="RUNS.csv")
    path = parser.parse_args().table
    is_wanted = pd.read_csv(path).model.str.contains("llama3|175b", case=False, na=False)
    print("| Run | Published | Step, s | Search's best | Step, s | Gap |")
    print("|---|---|---:|---|---:|---:|")
    for run, wanted in zip(load_runs(path), is_wanted, strict=True):
        if wanted:
            print(compared(run), flush=True)
    print("\n| Command | Wall, s | CPU, s |\n|---|---:|---:|")
    for command in _TIMED:
        print(timed(command), flush=True)


if __name__ == "__main__":
    main()
