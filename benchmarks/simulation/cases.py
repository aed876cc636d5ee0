"""Jobs on contended fabrics, and placements of them from good to bad."""

import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import tomli_w

import placer
from placer.fabric.placement import Placement
from placer.solve import prepare
from placer.solve.baselines.registry import baseline_names, run_baselines
from placer.solve.candidates import CandidateScorer
from placer.solve.problem.slots import Rules
from placer.workload.traffic.matrix import KINDS

DENSE = {"model": "llama-70b", "gpus": 256, "tp": 8, "pp": 4}
INTERLEAVED = {"model": "llama-70b", "gpus": 128, "tp": 4, "pp": 4, "vpp": 5, "zero": 3}
LONG = {"model": "llama-8b", "gpus": 128, "tp": 2, "cp": 8, "pp": 2}
MOE = {"model": "mixtral-8x7b", "gpus": 128, "tp": 2, "pp": 4, "ep": 8}
WIDE_MOE = {"model": "mixtral-8x22b", "gpus": 128, "tp": 4, "pp": 4, "ep": 8, "etp": 4}
# Other jobs hold the rest of the hosts, at random.
_FREE_SHARE = 0.85


@dataclass(frozen=True)
class Case:
    """Switches have few ports, so that a job small enough to simulate crosses every tier."""

    name: str
    job: dict
    clos: dict
    host: dict = field(default_factory=dict)
    fail: str | None = None
    skew: float = 0  # the deviation of the logarithm of each rank's share of the tokens

    def workload(self) -> placer.Workload:
        even = placer.load_workload(**self.job)
        if not self.skew:
            return even
        traffic = even.traffic_on(*np.divmod(np.arange(even.ranks), 8))
        popularity = np.random.default_rng(0).lognormal(0, self.skew, even.ranks)
        # Tokens go to an expert's rank, and come back from it.
        factor = (popularity[traffic.src] + popularity[traffic.dst]) / 2 / popularity.mean()
        size = traffic.bytes * np.where(traffic.kind == KINDS.index("ep"), factor, 1)
        return placer.Workload("skewed", replace(traffic, bytes=size))

    def fabric(self, routing: str) -> placer.Fabric:
        header = {"format": "placer-fabric", "version": 1, "name": "simulated"}
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "fabric.toml")
            file.write_text(tomli_w.dumps(header | {"host": self.host, "clos": self.clos}))
            names = placer.load_fabric(file).hosts
            free = np.random.default_rng(0).permutation(names)[: round(len(names) * _FREE_SHARE)]
            # SimGrid shares by flow, so a connection needs as many flows as it has sprayed paths.
            return placer.load_fabric(
                file, routing=routing, qps=4, fail=self.fail, available=",".join(free)
            )


def _clos(hosts: int, group: int, rails: int, *ratios: int, pod: int = 0) -> dict:
    """`group` hosts share `rails` leaves, and `pod` groups share spines if there are cores."""
    tiers = [{"joins": pod, "parallel": 1}] * bool(pod) + [{"parallel": 1}]
    sizes = {"hosts": hosts, "group_hosts": group, "rails": rails}
    return sizes | {"oversubscription": list(ratios), "tiers": tiers}


CASES = (
    Case("Dense; rails, 2:1", DENSE, _clos(48, 8, 8, 2)),
    Case("Dense; fat tree, 3 tiers, 4:1 and 2:1", DENSE, _clos(48, 2, 1, 4, 2, pod=4)),
    Case("Interleaved; rails, 2 planes, 2:1", INTERLEAVED, _clos(24, 8, 8, 2), {"nic_ports": 2}),
    Case("Long context; rails, 3 tiers, 2:1 and 4:1", LONG, _clos(24, 4, 8, 2, 4, pod=2)),
    Case("MoE; fat tree, 4:1", MOE, _clos(24, 4, 1, 4)),
    Case("MoE; rails, 2:1, a failed spine", WIDE_MOE, _clos(24, 8, 8, 2), fail="spine"),
    Case("MoE, uneven experts; rails, 2:1", MOE, _clos(24, 8, 8, 2), skew=0.5),
)


def placements(workload: placer.Workload, fabric: placer.Fabric, count: int) -> list[Placement]:
    """placer's own, the baselines, then placer's with more and more hosts shuffled.

    No two put every rank under the same leaf.
    """
    distinct: dict[bytes, Placement] = {}
    for placement in _candidates(workload, fabric, count):
        distinct.setdefault(placement.leaf.tobytes(), placement)
        if len(distinct) == count:
            return list(distinct.values())
    raise ValueError(f"found only {len(distinct)} different placements, not {count}")


def _candidates(
    workload: placer.Workload, fabric: placer.Fabric, count: int
) -> Iterator[Placement]:
    ours = placer.plan(workload, fabric, samples=20).placement
    yield ours
    problem = prepare(workload, fabric, Rules(), 0, is_thorough=True)
    scorer = CandidateScorer(workload, problem.rules, "time", 0, 20)
    for _, candidate in run_baselines(baseline_names("all"), problem.pools, scorer):
        if candidate:
            yield candidate.placement
    yield from shuffled(ours, count)


def shuffled(start: Placement, count: int) -> Iterator[Placement]:
    """Rounds of somewhat under `count` placements, each moving from two hosts to all free ones."""
    fabric = start.fabric
    free, random = np.flatnonzero(fabric.free.all(axis=1)), np.random.default_rng(0)
    # Steps grow, since moving a few hosts already does most of the harm.
    sizes = np.geomspace(2, len(free), count * 3 // 4).round().astype(int)
    for size in itertools.chain(*[sizes] * 10):
        moved, host = random.choice(free, size, replace=False), np.arange(len(fabric.hosts))
        host[moved] = random.permutation(moved)
        yield Placement(fabric, host[start.host], start.gpu)
