"""Small clusters and jobs for the tests of placing."""

import numpy as np

from placer.fabric.description import Description
from placer.fabric.graph import compile_fabric
from placer.fabric.placement import Placement
from placer.replay.histories.history import Submission


def cluster(leaves, *, gpus=8, nics=None, uplinks=4, rack=0, odd=None, islands=1, **network):
    """Hosts n0, n1, ..., so many under each leaf. `odd` adds keys to some hosts' entries."""
    leaf_of_host = np.repeat(np.arange(len(leaves)), leaves).tolist()
    spines = [f"spine{at}" for at in range(islands)]
    description = {
        "name": "small",
        "host": {"gpus": gpus, "nics": nics},
        "network": network,
        "switches": [{"name": x} for x in (*(f"leaf{at}" for at in range(len(leaves))), *spines)],
        "links": [
            {"lower": f"leaf{at}", "upper": spines[at * islands // len(leaves)], "cables": uplinks}
            for at in range(len(leaves))
        ],
        "hosts": [
            {"names": f"n{at}", "leaves": [f"leaf{leaf}"]}
            | ({"domain": f"rack{at // rack}"} if rack else {})
            | (odd or {}).get(at, {})
            for at, leaf in enumerate(leaf_of_host)
        ],
    }
    return compile_fabric(Description.model_validate(description))


def job(gpus, name="job", hosts=(), **settings):
    return Submission(name, 0, 100, gpus, settings=settings, hosts=tuple(hosts))


def on_hosts(fabric, *hosts):
    width = fabric.gpus_per_host
    return Placement(fabric, np.repeat(hosts, width), np.tile(np.arange(width), len(hosts)))


def without(fabric, *hosts):
    free = fabric.free.copy()
    free[list(hosts)] = False
    return free


def hosts_of(placement):
    return list(dict.fromkeys(placement.host.tolist()))
