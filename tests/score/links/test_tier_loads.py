import pytest
from hypothesis import given, settings

import placer
from placer.score.links.paths import find_paths
from placer.score.links.queue_pairs import ecmp_spreads
from placer.score.links.tier_loads import tier_loads
from tests import builders
from tests.builders import GB


def test_each_tier_of_a_drawn_fabric():
    # Leaves (h0 h1) and (h2), each with a cable to both spines. h0 sends 6 GB to h2, 2 GB to h1.
    fabric, _ = builders.tree([2, 1], spines=2)
    workload = builders.table([(0, 2, 6 * GB, "dp"), (0, 1, 2 * GB, "pp")])
    nics, uplinks = tier_loads(find_paths(workload, builders.on_hosts(fabric, range(3))))
    rate = 50 * GB * fabric.line_share
    assert nics == pytest.approx(("NIC to leaf", 3, 16 * GB, 16 * GB / 6 / rate, 8 * GB / rate))
    assert uplinks == pytest.approx(("leaf to spine", 4, 12 * GB, 1.5 * GB / rate, 3 * GB / rate))


@settings(max_examples=30)
@given(builders.tree_shapes(6, 6), builders.random_rows(6))
def test_a_byte_crosses_each_tier_that_it_climbs_twice(shape, rows):
    fabric, path_of = builders.tree(shape)
    found = tier_loads(find_paths(builders.table(rows, 6), builders.on_hosts(fabric, range(6))))
    climbs = [(builders.tiers_between(path_of[a], path_of[b]), x) for a, b, x, _ in rows if a != b]
    expected = [2 * sum(x for top, x in climbs if top >= tier) for tier in range(len(found))]
    assert [each.bytes for each in found] == pytest.approx(expected)


@pytest.mark.parametrize("routing", ["ecmp", "adaptive", "pinned"])
def test_the_spread_over_queue_pairs_follows_the_binomial(routing):
    # One connection over two spines, whose cables have a quarter of the NIC's speed.
    switches = [{"name": "a"}, {"name": "b"}, {"name": "spine", "copies": 2}]
    fabric = builders.fabric(
        host={"gpus": 1},
        network={"routing": routing, "channels": 1},
        switches=switches,
        links=[{"lower": leaf, "upper": "spine", "gbps": 100} for leaf in "ab"],
        hosts=[{"names": f"h{at}", "leaves": [leaf]} for at, leaf in enumerate("ab")],
    )
    placement = builders.on_hosts(fabric, [0, 1])
    one, two, four = ecmp_spreads(builders.table([(0, 1, GB)]), placement, [1, 2, 4], 0, 4000)
    assert set(one.slowdowns.round(6)) == {2}
    assert set(two.slowdowns.round(6)) == {1, 2}
    # Of four flows the fuller spine has 2, 3 or 4, in 6, 8 and 2 of 16 cases.
    assert four.slowdowns.mean() == pytest.approx((6 * 2 + 8 * 3 + 2 * 4) / 16 / 2, abs=0.02)


def test_the_spread_at_the_plans_own_queue_pairs_is_its_score():
    plan = placer.plan(placer.load_workload("llama-8b", 64, tp=8, pp=1), "fat-tree")
    (spread,) = ecmp_spreads(plan.workload, plan.placement, [1], 0, None)
    assert spread.ecmp == plan.score.ecmp
    assert spread.ecmp.samples > 100


@pytest.mark.parametrize(("fail", "cables", "busiest"), [(None, 4, 2), ("a/0", 2, 4)])
def test_each_port_of_a_nic_is_a_cable(fail, cables, busiest):
    # 4 GB between two NICs of two 25 GB/s ports. With a plane down, one port carries it all.
    fabric = builders.fabric(
        host={"gpus": 1, "nic_ports": 2},
        switches=[{"name": "a", "copies": 2, "down": [0] * bool(fail)}],
        hosts=[{"names": "h[0-1]", "leaves": ["a"]}],
    )
    workload = builders.table([(0, 1, 4 * GB)])
    (nics,) = tier_loads(find_paths(workload, builders.on_hosts(fabric, [0, 1])))
    assert (nics.cables, nics.bytes) == (cables, 8 * GB)
    assert nics.busiest_seconds == pytest.approx(busiest / 25 / fabric.line_share)
