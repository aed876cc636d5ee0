"""Traffic between slots that is no grid of stages and replicas. Volumes are GB per GPU pair."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cases import Cluster, Job, edge_table

CLUSTER = Cluster(pods=8, leaves_per_pod=8, hosts_per_leaf=16, busy=0.3)
SLOTS = 512


def geometric(draw: np.random.Generator) -> pd.DataFrame:
    """Points in a square, each joined to the eight or so within a fixed distance."""
    points = draw.random((SLOTS, 2))
    distance = np.linalg.norm(points[:, None] - points, axis=2)
    src, dst = np.nonzero(np.triu(distance < np.sqrt(8 / np.pi / SLOTS), 1))
    return edge_table(src, dst, draw.uniform(1, 10, len(src)), "other")


def mesh(_: np.random.Generator) -> pd.DataFrame:
    """A cube, with equal traffic between neighbours along all three axes."""
    cube = np.arange(SLOTS).reshape(8, 8, 8)
    turned = [np.moveaxis(cube, axis, 0) for axis in range(3)]
    return pd.concat([edge_table(each[:-1], each[1:], 5, "other") for each in turned])


def planted(draw: np.random.Generator) -> pd.DataFrame:
    """Communities of about 12 slots inside communities of about 72, over sparse noise."""
    small = draw.integers(SLOTS // 12, size=SLOTS)
    large = small // 6
    chance = np.select([small[:, None] == small, large[:, None] == large], [0.5, 0.03], 0.002)
    src, dst = np.nonzero(np.triu(draw.random(chance.shape) < chance, 1))
    return edge_table(src, dst, draw.uniform(1, 10, len(src)), "other")


def jittered(draw: np.random.Generator) -> pd.DataFrame:
    """A training grid whose volumes are each up to 30% off, so that no two are alike."""
    return _noisy(draw, Job(stages=8, replicas=SLOTS // 8, dp_gb=8, pp_gb=2.5).edges())


def _noisy(draw: np.random.Generator, *parts: pd.DataFrame) -> pd.DataFrame:
    edges = pd.concat(parts)
    return edges.assign(bytes=(edges.bytes * draw.uniform(0.7, 1.3, len(edges))).astype(np.int64))


def _cliques(slots: np.ndarray, size: int, gb: float) -> pd.DataFrame:
    members = slots[: len(slots) // size * size].reshape(-1, size)
    one, other = np.triu_indices(size, 1)
    return edge_table(members[:, one], members[:, other], gb, "other")


def reinforcement(draw: np.random.Generator, slots: int) -> pd.DataFrame:
    """A trainer of 8 stages on a quarter of the slots, and cliques of 4 that pull its weights."""
    trainer, rollout = Job(8, slots // 32, dp_gb=8, pp_gb=2.5), np.arange(slots // 4, slots)
    readers = np.repeat(rollout, 2)
    pulls = edge_table(draw.integers(trainer.hosts, size=len(readers)), readers, 4, "other")
    return _noisy(draw, trainer.edges(), _cliques(rollout, 4, 10), pulls)


def serving(draw: np.random.Generator, slots: int) -> pd.DataFrame:
    """Prefill cliques of 4, whose slots each send to 4 random slots of decode cliques of 10."""
    prefill, decode = np.split(np.arange(slots), [slots * 3 // 8])
    senders = np.repeat(prefill, 4)
    caches = edge_table(senders, draw.choice(decode, len(senders)), 2, "other")
    return _noisy(draw, _cliques(prefill, 4, 10), _cliques(decode, 10, 4), caches)


def scattered(draw: np.random.Generator, slots: int) -> pd.DataFrame:
    """Each slot sends to 16 others at random, so there is next to no structure to find."""
    src = np.repeat(np.arange(slots), 16)
    dst = (src + draw.integers(1, slots, len(src))) % slots
    return edge_table(src, dst, draw.uniform(0.001, 1, len(src)), "other")


def read_metis(path: Path) -> pd.DataFrame:
    """A graph with no weights in METIS's format, with 1 GB on each edge."""
    _, *lines = (x for x in path.read_text().splitlines() if not x.startswith("%"))
    ends = np.array([(at, int(x) - 1) for at, line in enumerate(lines) for x in line.split()])
    return edge_table(*ends[ends[:, 0] < ends[:, 1]].T, 1, "other")


GRAPHS: dict[str, Callable[[np.random.Generator], pd.DataFrame]] = {
    "geometric": geometric,
    "mesh-3d": mesh,
    "planted": planted,
    "jittered-grid": jittered,
}
