"""Records the sample traces from real PyTorch training runs, with gloo on Linux's loopback.

The files are scrubbed of this machine's name and paths. Those of `moe` also lose the events of
arithmetic operators, to stay small. No event that describes a call or a step is changed.
"""

import argparse
import gzip
import json
import os
import tempfile
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # optimizers import it; here that takes seconds once, not once per rank
import torch.distributed as dist
from torch.multiprocessing.spawn import start_processes

from .tiny_moe import HIDDEN, INNER, TOKENS, Degrees, Trainer

STEPS = 2
MOE = Degrees(tp=2, pp=2, dp=4, ep=4)
DDP_RANKS = 4

_ABOUT_THE_MACHINE = ("traceName", "host_name", "trace_id")
_CALLS_AND_STEPS = ("c10d::", "gloo:", "ProfilerStep#", "Optimizer.step#")


def record_moe(folder: Path, degrees: Degrees) -> None:
    """Record with both the profiler and the flight recorder.

    With gloo, the first omits each call's group, and the second omits sends.
    """
    trace = _profile(Trainer(degrees).step)
    trace["traceEvents"] = [
        event for event in trace["traceEvents"] if event["name"].startswith(_CALLS_AND_STEPS)
    ]
    _write(trace, folder / f"profile-rank{dist.get_rank()}.json.gz")
    dump = torch._C._distributed_c10d._dump_fr_trace_json()  # type: ignore[attr-defined]
    _write(json.loads(dump), folder / f"flight-rank{dist.get_rank()}.json.gz")


def record_ddp(folder: Path) -> None:
    layers = torch.nn.Linear(HIDDEN, INNER), torch.nn.GELU(), torch.nn.Linear(INNER, HIDDEN)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(dist.get_rank())

    def step() -> None:
        batch = torch.randn(TOKENS, HIDDEN)
        torch.autograd.backward(torch.nn.functional.mse_loss(model(batch), batch.sin()))
        optimizer.step()
        optimizer.zero_grad()

    trace = _profile(step)
    if dist.get_rank() == 0:
        _write(trace, folder / "profile-rank0.json.gz")


def _profile(step: Callable[[], None]) -> dict[str, Any]:
    # DDP rebuilds its buckets in the second step, so two steps pass first.
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=STEPS, repeat=1)
    with torch.profiler.profile(schedule=schedule, record_shapes=True) as profiler:
        for _ in range(2 + STEPS):
            step()
            profiler.step()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "trace.json")
        profiler.export_chrome_trace(str(path))
        trace = json.loads(path.read_bytes())
    return {key: value for key, value in trace.items() if key not in _ABOUT_THE_MACHINE}


def _write(document: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(json.dumps(document).encode(), mtime=0))


def launch(world: int, work: Callable[[], None]) -> None:
    """Run `work` on every rank of a new job, whose processes meet through a file."""
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "2000"}

    def join_and_work(rank: int) -> None:
        torch.set_num_threads(1)
        store = Path(scratch, "store").as_uri()
        dist.init_process_group("gloo", store, timedelta(minutes=5), world, rank)
        work()
        dist.barrier()
        dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as scratch:
        start_processes(join_and_work, nprocs=world, start_method="fork")


def main() -> None:
    parser = argparse.ArgumentParser("python -m placer.traces.record", description=__doc__)
    parser.add_argument("sample", choices=("moe", "ddp"))
    parser.add_argument("folder", type=Path, help="receives the files")
    for axis, size in MOE._asdict().items():
        parser.add_argument(f"--{axis}", type=int, default=size, help=f"for moe; default {size}")
    given = parser.parse_args()
    degrees = Degrees(given.tp, given.pp, given.dp, given.ep)
    if min(degrees) < 1 or TOKENS % degrees.tp or degrees.tp * degrees.dp % degrees.ep:
        parser.error(
            f"degrees must be positive, tp must divide {TOKENS}, and ep must divide tp x dp"
        )
    if given.sample == "moe":
        launch(degrees.world, lambda: record_moe(given.folder, degrees))
    else:
        launch(DDP_RANKS, lambda: record_ddp(given.folder))


if __name__ == "__main__":
    main()
