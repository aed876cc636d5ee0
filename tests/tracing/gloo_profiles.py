"""Real processes, as many as argv[1], all-reduce on one group under many profiler settings."""

import sys
import threading
from pathlib import Path

import torch
import torch.distributed as dist
from torch.profiler import profile, schedule, tensorboard_trace_handler

from placer.traces.record import launch


def reduce():
    dist.all_reduce(torch.ones(1000))


def reduce_later():
    dist.all_reduce(torch.ones(1000), async_op=True).wait()


def reduce_on_a_thread():
    thread = threading.Thread(target=reduce)
    thread.start()
    thread.join()


def file_in(folder):
    Path(folder).mkdir(exist_ok=True)
    return f"{folder}/rank{dist.get_rank()}.json"


def profiled(step, steps, **settings):
    with profile(**{"record_shapes": True} | settings) as profiler:
        for _ in range(steps):
            step()
            profiler.step()
    return profiler


def work():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(100, 10, bias=False))
    once, again = (schedule(wait=1, warmup=1, active=2, repeat=n) for n in (1, 0))
    for folder, step, steps, settings in [
        ("plain", reduce, 1, {}),
        ("async", reduce_later, 4, {"schedule": once}),
        ("ddp", lambda: model(torch.ones(1, 100)).sum().backward(), 4, {"schedule": once}),
        ("no-shapes", reduce, 3, {"record_shapes": False}),
        ("next-cycle", reduce, 5, {"schedule": again}),
        ("thread", reduce_on_a_thread, 1, {}),
    ]:
        profiled(step, steps, **settings).export_chrome_trace(file_in(folder))
    profiled(reduce, 6, schedule=again, on_trace_ready=tensorboard_trace_handler("tensorboard"))
    profiled(reduce, 3).events().export_chrome_trace(file_in("event-list"))


if __name__ == "__main__":
    launch(int(sys.argv[1]), work)
