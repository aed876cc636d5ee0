"""What the torchrun plug-in adds to a launch, and to a torchrun that does not use it.

The store is a real TCPStore on loopback, the planner is the real program, and each simulated host
runs the plug-in's own code. Real hosts would talk to the store side by side; these take turns.
"""

import argparse
import contextlib
import itertools
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from torch.distributed import PrefixStore, TCPStore
from torch.distributed.elastic.rendezvous import RendezvousStoreInfo

from placer.rendezvous.exchange import POLLS_PER_SECOND
from placer.rendezvous.host import Host

JOBS = {
    "dense": "--num-layers 80 --hidden-size 8192 --num-attention-heads 64 --seq-length 8192 "
    "--tensor-model-parallel-size 8 --pipeline-model-parallel-size 8 --global-batch-size 4096",
    "experts": "--num-layers 48 --hidden-size 4096 --num-attention-heads 32 --seq-length 4096 "
    "--num-experts 128 --moe-router-topk 8 --moe-ffn-hidden-size 1536 "
    "--pipeline-model-parallel-size 8 --expert-model-parallel-size 32 --global-batch-size 16384",
}
_HOSTS_PER_LEAF, _LEAVES_PER_POD = 32, 16
_GATHERING_SECONDS = 2  # c10d polls once a second, so even two hosts take about this long to meet
_LOAD_PLUG_IN = """
import time, torch.distributed.run, sys
from importlib.metadata import entry_points
for name in [name for name in sys.modules if name.split(".")[0] == "placer"]:
    del sys.modules[name]
(entry,) = entry_points(group="torchrun.handlers", name="placer")
started = time.perf_counter()
entry.load()()
print(time.perf_counter() - started)
"""
_IMPORT_TORCHRUN = """
import time
started = time.perf_counter()
import torch.distributed.run
print(time.perf_counter() - started)
"""


def scattered_hosts(count: int, job: str, out: str) -> list[Host]:
    """Make hosts that are a random half of a cluster, and know only their own Slurm address."""
    hosts = []
    for number, at in enumerate(random.Random(0).sample(range(2 * count), count)):
        leaf = at // _HOSTS_PER_LEAF
        variables = {
            "SLURM_TOPOLOGY_ADDR": f"core.pod{leaf // _LEAVES_PER_POD}.leaf{leaf}.node{number}",
            "SLURM_TOPOLOGY_ADDR_PATTERN": "switch.switch.switch.node",
            "PLACER_PLAN_FLAGS": f"--out {out}",
            "PATH": "",
        }
        hosts.append(Host(variables, ["pretrain_gpt.py", *job.split()], 8, is_static=False))
    return hosts


class _WouldWaitError(Exception):
    """A simulated host has published its facts, and found no decision yet."""


class _ImpatientStore(PrefixStore):
    def check(self, keys: list[str]) -> bool:
        if not super().check(keys):
            raise _WouldWaitError
        return True


def take_ranks(hosts: list[Host], port: int) -> None:
    """Run a round. The first two hosts have threads, and the others take turns on this one."""
    prefix, size = str(time.monotonic()), len(hosts)
    stores = [TCPStore("127.0.0.1", port) for _ in range(3)]
    shared = _ImpatientStore(prefix, stores[2])
    with ThreadPoolExecutor(2) as threads:
        waiting = [
            threads.submit(hosts[at].take_rank, PrefixStore(prefix, stores[at]), at, size)
            for at in range(2)
        ]
        # One of those two must plan, since the others cannot wait.
        while shared.add("placer/arrived", 0) < 2:
            time.sleep(0.001)
        for at in range(2, size):
            with contextlib.suppress(_WouldWaitError):
                hosts[at].take_rank(shared, at, size)
        while not waiting[1].done():
            stores[2].check(["poll"])  # as often as all the hosts would
            time.sleep(1 / POLLS_PER_SECOND)
        # They publish once more here, which only adds to the time.
        ranks = [hosts[at].take_rank(shared, at, size)[0] for at in range(2, size)]
    assert sorted(ranks + [each.result()[0] for each in waiting]) == list(range(size))


def with_plug_in(count: int, port: int, job: str, is_warm: bool) -> float:
    """Time from when all hosts have met until the last knows its rank."""
    with tempfile.TemporaryDirectory() as out:
        hosts = scattered_hosts(count, job, out)
        if is_warm:
            hosts[0].start_planner()
        time.sleep(_GATHERING_SECONDS)
        started = time.perf_counter()
        take_ranks(hosts, port)
        seconds = time.perf_counter() - started
        for host in hosts:
            host.finish()
    return seconds


def with_c10d(count: int, port: int) -> float:
    """Time what c10d does at that point: rank 0 publishes the master, and each host reads it."""
    store = PrefixStore(str(time.monotonic()), TCPStore("127.0.0.1", port))
    started = time.perf_counter()
    for rank in range(count):
        RendezvousStoreInfo.build(rank, store, "127.0.0.1")
    return time.perf_counter() - started


def median_of(script: str, repeats: int) -> float:
    command = [sys.executable, "-I", "-c", script]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=5)
    asked = parser.parse_args()
    server = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    stock = [with_c10d(asked.hosts, server.port) for _ in range(asked.repeats)]
    print(f"c10d's own last exchange: {statistics.median(stock):.2f} s")
    for (name, job), is_warm in itertools.product(JOBS.items(), (True, False)):
        times = [with_plug_in(asked.hosts, server.port, job, is_warm) for _ in range(asked.repeats)]
        where = "on the endpoint's host" if is_warm else "elsewhere"
        print(f"{name}, planner {where}: {statistics.median(times):.2f} s, most {max(times):.2f} s")
    plug_in, whole = (median_of(x, asked.repeats) for x in (_LOAD_PLUG_IN, _IMPORT_TORCHRUN))
    print(f"importing torchrun: {whole * 1e3:.0f} ms, of which the plug-in {plug_in * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
