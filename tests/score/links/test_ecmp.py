import itertools
import math

import numpy as np
import pytest

from placer.score.scorer import score
from tests.builders import GB, fabric, on_hosts, table, tree


def across_two_leaves(flows, spines, **network):
    """Host i under one leaf sends 50 GB, a second at 400 Gb/s, to host i under the other."""
    site, _ = tree([flows, flows], spines=spines, **{"qps": 1, "channels": 1} | network)
    workload = table([(i, flows + i, 50 * GB) for i in range(flows)])
    return workload, on_hosts(site, range(2 * flows))


@pytest.mark.parametrize(("k", "m"), [(1, 4), (2, 2), (2, 8), (4, 8), (4, 32), (8, 8), (8, 32)])
def test_collision_probability_is_the_birthday_formula(k, m):
    exact = 1 - math.factorial(m) / (math.factorial(m - k) * m**k)
    ecmp = score(*across_two_leaves(k, m)).ecmp
    assert ecmp.collision_probability == pytest.approx(
        exact, abs=4 * ecmp.collision_probability_error
    )
    assert ecmp.collision_probability_error < 0.004


def test_a_thousand_flows_on_sixteen_links_load_the_busiest_1_23_times_the_mean():
    result = score(*across_two_leaves(1000, 16))
    busiest = np.random.default_rng(1).multinomial(1000, [1 / 16] * 16, 50_000).max(axis=1) / 62.5
    assert result.ecmp.slowdown_mean == pytest.approx(1.23, abs=0.01)
    assert result.ecmp.slowdown_mean == pytest.approx(
        busiest.mean(), abs=4 * result.ecmp.slowdown_mean_error
    )
    assert result.ecmp.slowdown_p99 == pytest.approx(np.quantile(busiest, 0.99), abs=0.04)
    # 1,000 seconds of sending over 16 cables, up one leaf and down the other.
    assert result.phases["other"].even_seconds == pytest.approx(62.5)
    assert result.overloaded_cables == 32


def test_few_samples_still_give_a_fair_p99():
    busiest = np.random.default_rng(1).multinomial(1000, [1 / 16] * 16, 50_000).max(axis=1) / 62.5
    found = [
        score(*across_two_leaves(1000, 16), samples=10, seed=s).ecmp.slowdown_p99 for s in range(40)
    ]
    assert np.mean(found) == pytest.approx(np.quantile(busiest, 0.99), abs=0.05)


@pytest.mark.parametrize(("qps", "channels"), [(1, 1), (2, 1), (1, 2), (3, 1)])
def test_mean_slowdown_equals_the_mean_over_every_hashing(qps, channels):
    pieces = qps * channels
    every = itertools.product(range(3), repeat=3 * pieces)
    exact = np.mean([max(map(spines.count, range(3))) / pieces for spines in every])
    ecmp = score(*across_two_leaves(3, 3, qps=qps, channels=channels)).ecmp
    assert ecmp.slowdown_mean == pytest.approx(exact, abs=4 * ecmp.slowdown_mean_error)


def test_parallel_downlinks_are_hashed_too():
    site = fabric(
        host={"gpus": 1},
        network={"qps": 1, "channels": 1},
        switches=[{"name": name} for name in ("a", "b", "spine")],
        links=[{"lower": leaf, "upper": "spine", "cables": 2} for leaf in "ab"],
        hosts=[{"names": "h[0-1]", "leaves": ["a"]}, {"names": "h[2-3]", "leaves": ["b"]}],
    )
    ecmp = score(table([(0, 2, GB), (1, 3, GB)]), on_hosts(site, range(4))).ecmp
    # Two flows must differ going up, and again going down.
    assert ecmp.collision_probability == pytest.approx(1 - 1 / 2 * 1 / 2, abs=0.015)


def test_a_flow_stays_in_its_plane_through_the_core():
    site = fabric(
        host={"gpus": 1},
        network={"qps": 1, "channels": 1},
        switches=[
            *({"name": leaf} for leaf in "ab"),
            *({"name": name, "copies": 2} for name in ("pod-a", "pod-b", "core")),
        ],
        links=[
            *({"lower": leaf, "upper": f"pod-{leaf}"} for leaf in "ab"),
            *({"lower": f"pod-{leaf}", "upper": "core"} for leaf in "ab"),
        ],
        hosts=[{"names": "h[0-1]", "leaves": ["a"]}, {"names": "h[2-3]", "leaves": ["b"]}],
    )
    ecmp = score(table([(0, 2, GB), (1, 3, GB)]), on_hosts(site, range(4))).ecmp
    # Each spine has one cable to one core, so the first hop decides the whole route.
    assert ecmp.collision_probability == pytest.approx(1 / 2, abs=0.015)


def test_flows_of_different_phases_do_not_collide():
    site, _ = tree([2, 2], spines=2, qps=1, channels=1)
    result = score(table([(0, 2, 50 * GB, "dp"), (1, 3, 50 * GB, "pp")]), on_hosts(site, range(4)))
    assert result.ecmp.collision_probability == 0
    assert result.comm_seconds == pytest.approx(2)


def test_adaptive_routing_spreads_evenly():
    result = score(*across_two_leaves(8, 8, routing="adaptive"))
    assert (result.ecmp.collision_probability, result.ecmp.slowdown_mean) == (0, 1)
    assert result.comm_seconds == pytest.approx(1)


def test_a_seed_repeats_its_samples_and_another_does_not():
    problem = across_two_leaves(8, 32)
    assert score(*problem, seed=3) == score(*problem, seed=3) != score(*problem, seed=4)
