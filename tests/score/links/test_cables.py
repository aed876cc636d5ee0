"""Planes, failed cables, spanning tree and efficiency, against arithmetic and brute force."""

from collections import Counter

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placer.score.links.loads import phase_load
from placer.score.links.paths import find_paths
from placer.score.rules import broken_rules
from placer.score.scorer import score
from tests.builders import GB, fabric, on_hosts, table

NIC = 50 * GB  # 400 Gb/s


def two_leaves(link=None, leaf=None, spine=None, ports=1, cables=2, **network):
    """Two hosts of one GPU under each of two leaves, which have `cables` uplinks to 2 spines."""
    return fabric(
        host={"gpus": 1, "nic_ports": ports},
        network={"routing": "adaptive"} | network,
        switches=[
            {"name": "a", "copies": ports, **(leaf or {})},
            {"name": "b", "copies": ports},
            {"name": "s", "copies": 2, **(spine or {})},
        ],
        links=[
            {"lower": x, "upper": "s", "cables": cables, **(link or {}).get(x, {})} for x in "ab"
        ],
        hosts=[{"names": "h[0-1]", "leaves": ["a"]}, {"names": "h[2-3]", "leaves": ["b"]}],
    )


def seconds(site, rows=((0, 2, NIC), (1, 3, NIC))):
    return score(table(rows, 4), on_hosts(site, range(4))).comm_seconds


def test_a_dead_cable_idles_its_spine_on_the_other_leaf_too():
    assert seconds(two_leaves()) == pytest.approx(1)
    for side in "ab":
        assert seconds(two_leaves({side: {"down": [0]}})) == pytest.approx(2)
    assert seconds(two_leaves(spine={"down": [1]})) == pytest.approx(2)


def test_leaves_that_keep_different_spines_are_cut_off():
    site = two_leaves({"a": {"down": [0]}, "b": {"down": [1]}})
    paths = find_paths(table([(0, 2, GB), (0, 1, GB)], 4), on_hosts(site, range(4)))
    assert "1 connection" in broken_rules(paths)["connected"]


def test_spanning_tree_uses_one_uplink_and_moves_to_the_standby():
    tree = {x: {"spanning_tree": True} for x in "ab"}
    assert seconds(two_leaves(tree)) == pytest.approx(2)
    broken = two_leaves(tree | {"b": {"spanning_tree": True, "down": [0]}})
    assert seconds(broken) == pytest.approx(2)
    assert broken.switches.cable_forwards.tolist() == [False, True, False, True]


def test_two_ports_share_a_nic_and_losing_a_plane_halves_it():
    one_flow = [(0, 2, NIC)]
    assert seconds(two_leaves(ports=2), one_flow) == pytest.approx(1)
    half = two_leaves(ports=2, leaf={"down": [0]})
    assert half.nic_up.all()
    assert seconds(half, one_flow) == seconds(half, [(0, 1, NIC)]) == pytest.approx(2)
    assert seconds(half, [(2, 3, NIC)]) == pytest.approx(1)


def test_hashing_stays_inside_a_plane():
    # In each plane two half-rate flows hash onto two half-rate uplinks, then two downlinks.
    halves = {x: {"gbps": 200} for x in "ab"}
    site = two_leaves(halves, ports=2, cables=4, routing="ecmp", qps=1, channels=2)
    found = score(table([(0, 2, NIC), (1, 3, NIC)], 4), on_hosts(site, range(4))).ecmp
    assert found.collision_probability == pytest.approx(1 - 1 / 2**4, abs=0.01)


def test_efficiency_slows_nics_and_cables_alike():
    assert seconds(two_leaves(efficiency=0.8)) == pytest.approx(1 / 0.8)
    assert seconds(two_leaves(spine={"down": [0]}, efficiency=0.8)) == pytest.approx(2 / 0.8)


def test_a_relay_is_taken_whenever_it_saves_a_tier():
    def cost(relay):
        site = fabric(
            host={"gpus": 2},
            network={"relay": relay},
            switches=[{"name": name} for name in ("r0", "r1", "s")],
            links=[{"lower": leaf, "upper": "s"} for leaf in ("r0", "r1")],
            hosts=[{"names": "h[0-1]", "leaves": ["r0", "r1"]}],
        )
        return score(table([(0, 3, GB)]), on_hosts(site, range(2), 2)).tier_bytes

    assert (cost(False), cost(True)) == (GB, 0)


@settings(max_examples=60)
@given(st.sets(st.integers(0, 23), max_size=6), st.sets(st.integers(0, 7), max_size=2))
def test_loads_under_failures_equal_a_walk_of_the_surviving_graph(cables, switches):
    # Four leaves with 4 cables to their pod's 2 spines; each spine has 2 cores of its own.
    ends = [(f"l{n}", f"p{n // 2}") for n in range(4)] + [("p0", "c"), ("p1", "c")]
    entries = [("p0", 2, 0), ("p1", 2, 2), ("c", 4, 4)]
    site = fabric(
        host={"gpus": 1},
        switches=[{"name": f"l{n}"} for n in range(4)]
        + [
            {"name": name, "copies": n, "down": [x - at for x in switches if 0 <= x - at < n]}
            for name, n, at in entries
        ],
        links=[
            {"lower": a, "upper": b, "cables": 4, "down": [x % 4 for x in cables if x // 4 == at]}
            for at, (a, b) in enumerate(ends)
        ],
        hosts=[{"names": f"h{n}", "leaves": [f"l{n}"]} for n in range(4)],
    )
    graph = nx.MultiDiGraph()
    graph.add_nodes_from(f"l{n}" for n in range(4))
    for cable in set(range(24)) - cables:
        (a, b), nth = ends[cable // 4], cable % 4
        lower, upper = (a, f"{b}/{nth // 2}") if b != "c" else (f"{a}/{nth // 2}", f"c/{nth}")
        graph.add_edge(lower, upper, cable)
    dead = [f"{name}/{x - at}" for name, n, at in entries for x in switches if 0 <= x - at < n]
    graph.remove_nodes_from(dead)

    def routes(at, target, climbs):
        """Lists of (direction, cable)."""
        if not climbs:
            paths = nx.all_simple_edge_paths(graph, target, at) if at != target else [[]]
            return [[(1, cable) for *_, cable in reversed(path)] for path in paths]
        up = graph.out_edges(at, keys=True)
        return [[(0, key), *rest] for _, to, key in up for rest in routes(to, target, climbs - 1)]

    wanted = Counter()

    def spread(options, size):
        first_steps = {route[0] for route in options if route}
        for step in first_steps:
            wanted[step] += size / len(first_steps)
            spread([route[1:] for route in options if route[0] == step], size / len(first_steps))

    rows = [(0, 1, GB), (0, 2, 2 * GB), (3, 1, 4 * GB)]
    for src, dst, size in rows:
        spread(routes(f"l{src}", f"l{dst}", 1 + (src // 2 != dst // 2)), size)
    load = phase_load(find_paths(table(rows), on_hosts(site, range(4))), 5)
    if load.link.shape[1] == 24:
        found = {step: load.link[step] for step in zip(*np.nonzero(load.link), strict=True)}
        assert found == pytest.approx(dict(wanted))
    else:
        assert not cables | switches
