"""The quality and speed of pinned paths: python -m benchmarks.pinned"""

import time

import numpy as np

import placer
from placer.score.scorer import score
from tests.builders import fabric, on_hosts, table
from tests.score.links.routing_cases import best_seconds, busiest_link_only, random_case

CASES = 500
JOBS = (
    ("llama-70b", 3072, "rail-optimized"),
    ("llama-70b", 3072, "alibaba-hpn7"),
    ("deepseek-v3", 2048, "rail-optimized"),
    ("llama-70b", 16384, "rail-optimized"),
    ("llama-70b", 16384, "meta-roce-24k"),
)


@busiest_link_only()
def print_quality() -> None:
    ratios, beaten = [], 0
    for seed in range(CASES):
        description, rows = random_case(seed)
        hosts, phases = len(description["hosts"]), {}
        for routing in ("pinned", "ecmp"):
            description["network"]["routing"] = routing
            placement = on_hosts(fabric(**description), range(hosts))
            phases[routing] = score(table(rows, hosts), placement, samples=200).phases["other"]
        if seconds := phases["pinned"].seconds:
            best = max(best_seconds(description, rows), phases["pinned"].host_seconds)
            ratios.append(seconds / best)
            beaten += seconds > phases["ecmp"].seconds * (1 + 1e-9)
    exact = sum(ratio < 1 + 1e-9 for ratio in ratios)
    print(f"{exact} of {len(ratios)} optimal, worst {max(ratios):.3f}, {beaten} slower than ECMP")


def print_speed(model: str, gpus: int, preset: str) -> None:
    """A table row: processor seconds and slowdown, with hosts in order and then shuffled."""
    workload = placer.load_workload(model, gpus=gpus)
    site = placer.load_fabric(preset, gpus=gpus, routing="pinned")
    in_order, cells = np.arange(len(site.hosts)), [f"`{model}`", f"{gpus:,}", f"`{preset}`"]
    for hosts in (in_order, np.random.default_rng(0).permutation(in_order)):
        placement = on_hosts(site, hosts[: gpus // site.gpus_per_host], site.gpus_per_host)
        score(workload, placement)  # compiles, and fills caches
        started = time.process_time()
        slowdown = score(workload, placement).ecmp.slowdown_mean
        cells += [f"{time.process_time() - started:.2f}", f"{slowdown:.3f}"]
    print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    print_quality()
    for job in JOBS:
        print_speed(*job)
