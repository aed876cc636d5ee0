"""The suites: which problems each has, and the options that give one to placer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import unstructured
from benchmarks.cases import CASES, rank_traffic, shuffled, write_files
from placer.solve.baselines import slurm_tree
from placer.solve.baselines.request import FreePlaceTree

SUITES = ("cases", "no-spare", "shuffled", "unstructured", "time", "leonardo")
_LEONARDO = {
    "fabric": "data/clusters/scontrol-show-topology/leonardo.txt",
    "available": "data/clusters/sinfo/leonardo-default.txt",
}

Options = dict[str, str | int | Path]


@dataclass(frozen=True)
class Problem:
    suite: str
    case: str
    seed: int  # of the busy hosts and the traffic; placer's own seed stays at its default
    objective: str = "bytes"

    @property
    def is_generated(self) -> bool:
        return self.suite != "leonardo"

    def prepare(self, folder: Path, reference: Path | None) -> Options:
        """Write any files into `folder`, and return the flags of `placer plan` by name."""
        if not self.is_generated:
            job = {"model": "llama-70b", "gpus": 3072, "gpu": "a100", "gpus_per_host": 4}
            files = {flag: reference / path for flag, path in _LEONARDO.items()}
            return job | files | {"partition": "boost_usr_prod"}
        if self.suite == "unstructured":
            cluster, slots = unstructured.CLUSTER, unstructured.SLOTS
            edges = unstructured.GRAPHS[self.case](np.random.default_rng(self.seed))
        else:
            cluster, job = CASES[self.case]
            edges, slots = job.edges(), job.hosts
        free, traffic = cluster.free(self.seed), rank_traffic(edges, slots)
        if self.suite == "no-spare":
            # The allocation that Slurm 22.05 would grant; only the order is left to choose.
            free = slurm_tree.choose(FreePlaceTree.of(free, cluster.labels(free)), slots, old=True)
        if self.suite in ("shuffled", "unstructured"):
            traffic = shuffled(traffic, slots, self.seed)
        write_files(folder, cluster, free, traffic)
        names = {"traffic": "traffic.csv", "fabric": "topology.conf", "available": "free.txt"}
        return {flag: folder / name for flag, name in names.items()}


def has_leonardo(reference: Path | None) -> bool:
    return bool(reference) and all((reference / path).is_file() for path in _LEONARDO.values())


def problems(suite: str, seeds: Sequence[int]) -> Iterator[Problem]:
    """The suites `shuffled` and `time` take only the first seed."""
    if suite == "leonardo":
        yield from (Problem(suite, f"leonardo-{goal}", 1, goal) for goal in ("bytes", "time"))
        return
    for seed in seeds[:1] if suite in ("shuffled", "time") else seeds:
        for case in unstructured.GRAPHS if suite == "unstructured" else CASES:
            yield Problem(suite, case, seed, "time" if suite == "time" else "bytes")
