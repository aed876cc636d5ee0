"""Leave out each stage of the search for fewest bytes in turn, and print what that loses.

The seven cases are built as graph problems, with no files, ranks or scores, so this takes about
a minute a seed. Times are CPU seconds on one thread.
"""

import argparse
import itertools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import mean
from typing import NamedTuple

import numpy as np

from benchmarks.cases import CASES, GB, GPUS_PER_HOST, Cluster, Job
from placer.arrays import relabel
from placer.solve.control import SearchControl
from placer.solve.problem.partition import Bins, PartitionProblem, merge_edges
from placer.solve.search.schedule import Search
from placer.workload.traffic.matrix import KINDS

# None of the seven reaches the stage `blocks`. This job does, and runs only if it is named.
_WIDE_MOE = Cluster(14, 4, 32, 0.35), Job(16, 48, 8.1, 1.2, ep_hosts=4, ep_gb=10.9)
JOBS = {**CASES, "moe-6k-busy": _WIDE_MOE}
METHODS = {"cp-sat tiles": "_tiles", "cut": "_cut", "blocks": "_in_blocks", "anneal": "_anneal"}
_SMALL_GAP = 0.005  # as `--objective bytes` has it


class Outcome(NamedTuple):
    cost: float
    gap: float
    seconds: float
    stages: list[str]


def graph_problem(case: str, seed: int) -> PartitionProblem:
    cluster, job = JOBS[case]
    edges = job.edges()
    by_kind = np.array([edges.bytes * (edges.kind == kind) for kind in KINDS], dtype=float)
    a, b, by_kind = merge_edges(edges.src.to_numpy(), edges.dst.to_numpy(), by_kind * GPUS_PER_HOST)
    leaf, free = np.unique(cluster.labels(cluster.free(seed))[0], return_counts=True)
    pod = relabel(leaf // cluster.leaves_per_pod)
    worth = (free == cluster.hosts_per_leaf).astype(float), np.zeros(pod.max() + 1)
    bins = Bins(free, np.ones_like(free), np.array([relabel(leaf), pod]), worth)
    weights = np.tile(by_kind.sum(axis=0), (2, 1))
    return PartitionProblem(bins, np.ones(job.hosts, dtype=np.int64), a, b, weights, by_kind)


def run(problem: PartitionProblem, without: str | None = None) -> Outcome:
    started = time.process_time()
    with ThreadPoolExecutor(1) as threads:
        search = Search(problem, SearchControl(), threads)
        if without:
            setattr(search, METHODS[without], lambda _: ())
        stages = [*search.fill_and_bound(), *search.run_round(0, _SMALL_GAP)]
    cost = problem.cost(search.best)
    return Outcome(
        cost, max(1 - search.proved_bound / cost, 0), time.process_time() - started, stages
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stages", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=JOBS, default=list(CASES), metavar="NAME")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1], metavar="N")
    flags = parser.parse_args(arguments)
    print(
        "Each cell has tier GB, the gap and CPU seconds. The first case also loads the solvers.\n"
    )
    print("| Case | Seed | All stages |", *(f"Without `{stage}` |" for stage in METHODS))
    print("|---" * (3 + len(METHODS)) + "|")
    rows = []
    for seed, case in itertools.product(flags.seeds, flags.cases):
        problem = graph_problem(case, seed)
        full = run(problem)
        # Leaving out a stage that did not run changes nothing.
        rows.append([full, *(run(problem, x) if x in full.stages else full for x in METHODS)])
        cells = (f"{x.cost / GB:,.0f}, {x.gap:.2%}, {x.seconds:.1f} |" for x in rows[-1])
        print(f"| {case} | {seed} |", *cells, flush=True)
    totals = []
    for column in zip(*rows, strict=True):
        extra = mean(x.cost / row[0].cost - 1 for x, row in zip(column, rows, strict=True))
        gap, seconds = mean(x.gap for x in column), mean(x.seconds for x in column)
        totals.append(f"{extra:+.2%}, {gap:.2%}, {seconds:.1f} |")
    print("| Mean | |", *totals)


if __name__ == "__main__":
    main()
