"""Places traffic with no grid, beside SharedMap: `python -m benchmarks.irregular`.

It needs `pip install chszlablib`. Times are CPU seconds on one thread, in a warm process, from
the graph to its mapping. Costs are GB that cross the leaves plus GB that cross the pods.
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import placer
from benchmarks import sharedmap, unstructured
from benchmarks.cases import GB, Cluster, write_files
from benchmarks.measuring import measure
from placer.solve import prepare
from placer.solve.bounds.certificate import irregular_bound_around
from placer.solve.control import SearchControl
from placer.solve.problem import weightings
from placer.solve.problem.slots import Rules
from placer.solve.search.schedule import Search

HOSTS_PER_LEAF = 16
_LEAVES = "equal", "unequal"
GRAPHS: dict[str, Callable[[np.random.Generator], pd.DataFrame]] = {
    **unstructured.GRAPHS,
    "scattered": lambda draw: unstructured.scattered(draw, 1024),
    "rl": lambda draw: unstructured.reinforcement(draw, 2048),
    "kv": lambda draw: unstructured.serving(draw, 2048),
    "rl-8k": lambda draw: unstructured.reinforcement(draw, 8192),
}


class Case:
    """A graph with its slots shuffled, on hosts of one GPU, as the files that a user would bring.

    Equal leaves are wholly free, in just enough pods. Unequal ones have 2 to 16 hosts free, and
    about a fifth more hosts than the job needs.
    """

    def __init__(self, edges: pd.DataFrame, is_equal: bool, seed: int, folder: Path) -> None:
        draw, self.folder = np.random.default_rng(seed), folder
        self.size = int(edges[["src", "dst"]].max(axis=None)) + 1
        name = draw.permutation(self.size)
        self.edges = edges.assign(src=name[edges.src], dst=name[edges.dst]).drop(columns="kind")
        per_pod = 16 if self.size > unstructured.SLOTS else 8
        pods = int(np.ceil(self.size / per_pod / (HOSTS_PER_LEAF if is_equal else 9 / 1.2)))
        self.cluster = Cluster(pods, per_pod, HOSTS_PER_LEAF, 0)
        self.free = draw.integers(HOSTS_PER_LEAF if is_equal else 2, 17, pods * per_pod)
        hosts = np.flatnonzero(np.arange(HOSTS_PER_LEAF) < self.free[:, None])
        write_files(folder, self.cluster, hosts, self.edges)

    def cost(self, leaf: np.ndarray) -> float:
        if (np.bincount(leaf, minlength=len(self.free)) > self.free).any():
            raise ValueError("A leaf holds more slots than it has free hosts.")
        groups = np.array([leaf, leaf // self.cluster.leaves_per_pod])
        tiers = (groups[:, self.edges.src] != groups[:, self.edges.dst]).sum(axis=0)
        return float(tiers @ self.edges.bytes) / GB

    def by_placer(self) -> tuple[dict[str, float], np.ndarray]:
        """The figures of the quick and the full search, and the leaves that the latter uses."""
        files, control = self.folder, SearchControl()
        fabric = placer.load_fabric(
            files / "topology.conf", available=files / "free.txt", gpus_per_host=1
        )
        workload = placer.load_traffic(files / "traffic.csv")
        pool = prepare(workload, fabric, Rules(), 0).pools[0]
        problem, row = weightings.tier_bytes(pool), {}
        with ThreadPoolExecutor(1) as threads:
            started = time.process_time()
            search = Search(problem, control, threads)
            for stage in _full_effort(search):
                if stage == "fill":
                    first, row["quick s"] = search.best, time.process_time() - started
            row["full s"] = time.process_time() - started
        for name, assignment in ("quick", first), ("full", search.best):
            leaf = pool.in_bins(assignment).host // HOSTS_PER_LEAF
            row[name] = self.cost(leaf)
        started = time.process_time()
        bound = max(search.proved_bound, irregular_bound_around(workload, pool, Rules(), control))
        row |= {"gap": 1 - bound / GB / row["full"], "bound s": time.process_time() - started}
        return row, np.unique(leaf)

    def by_sharedmap(self, leaves: np.ndarray, limit: float) -> dict[str, float]:
        """SharedMap may not end, so it runs in a process that is given `limit` seconds."""
        with multiprocessing.get_context("fork").Pool(1) as process:
            try:
                return process.apply_async(self._by_sharedmap, [leaves]).get(limit)
            except multiprocessing.TimeoutError:
                return {"SharedMap s": np.nan, "SharedMap": np.nan}

    def _by_sharedmap(self, leaves: np.ndarray) -> dict[str, float]:
        pod = leaves // self.cluster.leaves_per_pod
        pods = [self.free[leaves[pod == at]] for at in np.unique(pod)]
        ends = np.sort(self.edges[["src", "dst"]], axis=1)
        merged = self.edges.groupby([*ends.T]).bytes.sum()
        a, b = np.array(merged.index.tolist()).T
        started = time.process_time()
        leaf = leaves[sharedmap.mapped(self.size, a, b, merged.to_numpy(), pods)]
        return {"SharedMap s": time.process_time() - started, "SharedMap": self.cost(leaf)}

    def by_command(self, *program: object) -> tuple[float, float]:
        """The cost and the CPU seconds of a whole `plan` process."""
        names = {"traffic": "traffic.csv", "fabric": "topology.conf", "available": "free.txt"}
        flags = [f"--{flag}={self.folder / name}" for flag, name in names.items()]
        with tempfile.TemporaryDirectory() as out:
            flags += ["--gpus-per-host=1", "--objective=bytes", f"--out={out}/plan", "--json"]
            run = measure([*program, "plan", *flags])
        return json.loads(run.out)["solver"]["objective"] / GB, run.cpu_seconds


def _full_effort(search: Search) -> Iterator[str]:
    yield from search.fill_and_bound()
    yield from search.run_round(0, 0)


def compare(graphs: dict, given: argparse.Namespace, folder: Path) -> None:
    seed, release = given.seed, given.release
    Case(unstructured.jittered(np.random.default_rng()), True, 0, folder).by_placer()  # warms up
    rows = []
    for name, graph in graphs.items():
        for is_equal in (leaves == "equal" for leaves in given.leaves):
            case = Case(graph(np.random.default_rng(seed)), is_equal, seed, folder)
            row, leaves = case.by_placer()
            # SharedMap does not choose hosts, so among unequal leaves it gets placer's.
            leaves = np.arange(len(case.free)) if is_equal else leaves
            row |= case.by_sharedmap(leaves, given.peer_seconds)
            if release:
                row["release"], row["release process s"] = case.by_command(release)
            rows.append({"graph": name, "slots": case.size, "equal": is_equal} | row)
            print(json.dumps(rows[-1]), file=sys.stderr, flush=True)
    table = pd.DataFrame(rows)
    table["ratio"] = table["full"] / table["SharedMap"]
    print(table.round(3).to_string(index=False))
    for is_equal, ratios in table.dropna().groupby("equal").ratio:
        print(
            f"equal leaves {is_equal}: mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}"
        )


def scale(seed: int, folder: Path) -> None:
    seconds = []
    for slots in 1024, 10_240:
        case = Case(unstructured.scattered(np.random.default_rng(seed), slots), True, seed, folder)
        cost, cpu = case.by_command(sys.executable, "-m", "placer")
        seconds.append(cpu)
        print(f"{slots} slots: cost {cost:,.0f} in {cpu:.1f} CPU s")
    print(f"Ten times the slots take {seconds[1] / seconds[0]:.1f} times as long.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=Path, help="a folder of more graphs, as METIS's *.graph")
    parser.add_argument("--only", nargs="+", metavar="GRAPH")
    parser.add_argument("--leaves", nargs="+", choices=_LEAVES, default=_LEAVES)
    parser.add_argument("--peer-seconds", type=float, default=120, help="SharedMap's limit")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--release", type=Path, help="another version's placer command")
    parser.add_argument("--scaling", action="store_true", help="time 1,024 and 10,240 slots")
    given = parser.parse_args()
    graphs = dict(GRAPHS)
    for path in sorted(given.graphs.glob("*.graph")) if given.graphs else ():
        graphs[path.stem] = lambda _, path=path: unstructured.read_metis(path)
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        if given.scaling:
            scale(given.seed, Path(folder))
        else:
            chosen = {name: graphs[name] for name in given.only or graphs}
            compare(chosen, given, Path(folder))


if __name__ == "__main__":
    main()
