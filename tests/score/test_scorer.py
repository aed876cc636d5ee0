import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer.fabric.placement import Placement
from placer.score.links.loads import phase_load
from placer.score.links.paths import find_paths
from placer.score.scorer import score
from tests.builders import (
    GB,
    on_hosts,
    random_rows,
    table,
    tiers_between,
    tree,
    tree_cost,
    tree_shapes,
)


def test_a_byte_counts_once_for_each_tier_above_the_leaf():
    site, _ = tree([[2, 1], [1]], gpus=2)
    rows = [
        (0, 1, 1 * GB, "tp"),
        (0, 2, 2 * GB, "dp"),
        (0, 4, 4 * GB, "dp"),
        (1, 6, 8 * GB, "other"),
    ]
    result = score(table(rows, 8), on_hosts(site, range(4), per_host=2))
    assert result.tier_bytes == (4 + 2 * 8) * GB
    assert result.cross_spine_bytes == (4 + 8) * GB
    assert result.cross_rail_bytes == 0  # a host's NICs share its leaf
    found = {
        (tier, k): n for tier, row in result.bytes_by_tier.items() for k, n in row.items() if n
    }
    assert found == {
        ("nvlink", "tp"): GB,
        ("leaf", "dp"): 2 * GB,
        ("spine", "dp"): 4 * GB,
        ("core", "other"): 8 * GB,
    }
    assert result.step_seconds is None


def test_a_phase_takes_as_long_as_its_busiest_link():
    site, _ = tree([3, 3], routing="adaptive")
    rows = [
        (0, 3, 50 * GB, "dp"),
        (1, 4, 100 * GB, "dp"),
        (0, 2, 25 * GB, "pp"),
        (1, 2, 25 * GB, "pp"),
    ]
    result = score(table(rows, 6), on_hosts(site, range(6)))
    # 50 GB/s everywhere: dp shares the one uplink, and pp shares host 2's NIC.
    assert {name: phase.seconds for name, phase in result.phases.items()} == {"dp": 3, "pp": 1}
    assert result.comm_seconds == 4
    first = result.busiest_links[0]
    assert (first.src, first.dst, first.bytes, first.seconds) == ("s0", "s", 150 * GB, 3)


@settings(max_examples=60)
@given(st.data())
def test_routing_conserves_bytes_on_trees(data):
    site, paths = tree(data.draw(tree_shapes(4, 12)), spines=data.draw(st.integers(1, 3)))
    hosts = data.draw(st.permutations(range(len(paths))))
    rows = [row for row in data.draw(random_rows(len(paths))) if row[0] != row[1]] or [(0, 1, GB)]
    workload, placement = table(rows, len(paths)), on_hosts(site, hosts)
    result, total = score(workload, placement, samples=2), sum(row[2] for row in rows)
    assert result.tier_bytes == tree_cost(rows, [paths[host] for host in hosts])
    assert sum(sum(row.values()) for row in result.bytes_by_tier.values()) == total

    load = phase_load(find_paths(workload, placement), 5)
    assert load.nic.sum(axis=1) == pytest.approx([total, total])
    for tier in range(site.switches.tiers - 1):
        climbing = sum(
            r[2] for r in rows if tiers_between(paths[hosts[r[0]]], paths[hosts[r[1]]]) > tier
        )
        at_tier = site.switches.tier[site.switches.lower] == tier
        assert load.link[:, at_tier].sum(axis=1) == pytest.approx([climbing, climbing])


@settings(max_examples=30)
@given(
    st.sampled_from(["rail-optimized", "fat-tree", "rail-only"]),
    st.sampled_from([16, 100, 600]),
    random_rows(64, ("dp", "pp", "ep", "other")),
    st.integers(0, 1000),
)
def test_what_enters_a_switch_leaves_it(preset, hosts, rows, seed):
    site = placer.load_fabric(preset, hosts=hosts)
    placement = on_hosts(site, np.random.default_rng(seed).permutation(hosts)[:8], per_host=8)
    workload = table([*rows, (0, 63, GB)], 64)
    paths, switches = find_paths(workload, placement), site.switches
    sent = 0
    for phase in np.unique(paths.traffic.phase):
        load = phase_load(paths, phase)
        balance = np.zeros(len(switches.names))
        np.add.at(balance, site.nic_leaf.ravel(), load.nic[0] - load.nic[1])
        np.add.at(balance, switches.upper, load.link[0] - load.link[1])
        np.add.at(balance, switches.lower, load.link[1] - load.link[0])
        assert abs(balance).max() < 1
        sent += load.nic[0].sum()
    assert sent == pytest.approx(GB + sum(row[2] for row in rows if row[0] // 8 != row[1] // 8))


@pytest.mark.parametrize(
    ("rows", "crossing"),
    [
        # GPU 1 of the first host is in the group, so it relays onto the destination's rail.
        ([(0, 9, GB, "ep"), (0, 1, 1, "ep")], 0),
        ([(0, 9, GB, "ep")], GB),
        ([(0, 9, GB, "other"), (0, 1, 1, "other")], GB),
    ],
)
def test_pxn_needs_a_group_member_on_the_target_rail(rows, crossing):
    result = score(table(rows, 16), on_hosts(placer.load_fabric(gpus=16), [0, 1], per_host=8))
    assert (result.cross_rail_bytes, result.tier_bytes) == (crossing, crossing)


def test_rail_only_relays_everything_over_nvlink():
    site = placer.load_fabric("rail-only", gpus=16)
    workload, placement = table([(0, 9, 36 * GB)], 16), on_hosts(site, [0, 1], per_host=8)
    result = score(workload, placement)
    assert (result.cross_rail_bytes, result.tier_bytes) == (0, 0)
    assert result.comm_seconds == pytest.approx(36 / 50)
    # 450 GB/s at 77%.
    assert phase_load(find_paths(workload, placement), 5).nvlink_seconds == pytest.approx(
        36 / (0.77 * 450)
    )


def test_a_job_that_sends_nothing_has_an_empty_score():
    result = score(table([(0, 0, 0)]), Placement(tree([1])[0], np.array([0]), np.array([0])))
    assert (result.tier_bytes, result.comm_seconds, result.busiest_links) == (0, 0, ())
