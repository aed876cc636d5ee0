"""Plans whose placement a test dictates."""

import os
import subprocess
from pathlib import Path

import numpy as np

from placer.fabric.placement import Placement
from placer.launch.files import launch_files
from placer.launch.launchable import Launchable
from placer.launch.settings import Launch
from tests import builders

# Not in name order; n1 and n6 swap their GPUs.
SHUFFLED = [("n5", (0, 1)), ("n1", (1, 0)), ("n6", (1, 0)), ("n2", (0, 1))]
UNEQUAL = [("n4", (1,)), ("n2", (1, 0))]


def place(fabric, slots):
    hosts = [fabric.hosts.index(host) for host, gpus in slots for _ in gpus]
    return Placement(fabric, np.array(hosts), np.array([gpu for _, gpus in slots for gpu in gpus]))


def one_leaf(names, qps=4, **host):
    hosts = [{"names": names, "leaves": ["leaf"]}]
    return builders.fabric(
        host=host, network={"qps": qps}, switches=[{"name": "leaf"}], hosts=hosts
    )


def launchable(slots, folder=Path("/plan"), fabric=None, workload=None, spares=(), **settings):
    placement = place(fabric or one_leaf(list(dict(slots)), gpus=4), slots)
    workload = workload or builders.table([(0, placement.ranks - 1, 1)])
    return Launchable(workload, placement, Launch(**settings), spares, folder)


def write(slots, folder, **options):
    folder.mkdir(exist_ok=True)
    for name, text in launch_files(launchable(slots, folder, **options)).items():
        (folder / name).write_text(text)
    return folder


def shell(*words, cwd=None, **variables):
    env = {"PATH": os.environ["PATH"]} | variables
    return subprocess.run(words, env=env, cwd=cwd, capture_output=True, text=True)
