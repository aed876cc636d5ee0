"""The worst single failure, against arithmetic and against trying every part."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer.fabric.routing.symmetry import alike_parts
from placer.fabric.state.failures import take_out
from placer.fabric.state.parts import cable_name
from placer.score.background import Neighbour, with_neighbours
from placer.score.faults import worst_failures
from placer.score.scorer import tier_name
from tests.builders import GB, fabric, on_hosts, random_rows, table


def two_leaves(spines, **network):
    return fabric(
        host={"gpus": 1},
        network=network,
        switches=[{"name": "a"}, {"name": "b"}, {"name": "s", "copies": spines}],
        links=[{"lower": leaf, "upper": "s"} for leaf in "ab"],
        hosts=[{"names": "h[0-3]", "leaves": ["a"]}, {"names": "h[4-7]", "leaves": ["b"]}],
    )


@pytest.mark.parametrize("routing", ["ecmp", "adaptive", "pinned"])
def test_four_flows_on_three_of_four_uplinks(routing):
    workload = table([(rank, rank + 4, GB) for rank in range(4)])
    leaf, link, spine = worst_failures(workload, on_hosts(two_leaves(4, routing=routing), range(8)))
    assert (leaf.part, leaf.ranks_cut_off, leaf.stops_job, leaf.slowdown) == ("a", 4, True, None)
    assert (link.part, link.ranks_cut_off, link.slowdown) == ("a:s/0", 0, pytest.approx(4 / 3))
    assert (spine.part, spine.ranks_cut_off, spine.slowdown) == ("s/0", 0, pytest.approx(4 / 3))


def test_the_last_uplink_cuts_off_the_ranks_below_it():
    placement = on_hosts(two_leaves(1), [0, 4, 5, 6])
    _, link, spine = worst_failures(table([(0, 1, GB), (2, 3, GB)]), placement)
    assert (link.part, link.ranks_cut_off, link.stops_job) == ("b:s", 3, True)
    assert (spine.ranks_cut_off, spine.stops_job) == (4, True)


def test_a_lost_rail_doubles_the_load_on_the_next_nic():
    site = placer.load_fabric("dgx-h100-32")
    rows = [(rank, (rank + 8) % 256, GB, "dp") for rank in range(256)]
    leaf = worst_failures(table(rows), on_hosts(site, range(32), 8))[0]
    assert (leaf.ranks_cut_off, leaf.stops_job, leaf.slowdown) == (32, False, 2)


@st.composite
def small_fabrics(draw):
    """Two pods of two leaves. Copy counts need not divide, and some parts are down already."""
    planes, relay = draw(st.sampled_from([1, 1, 2])), draw(st.booleans())
    spines, cores = draw(st.sampled_from([(1, 2), (2, 1), (2, 2), (2, 4), (2, 3), (3, 2)]))
    in_tree = planes == 1 and draw(st.integers(0, 5)) == 0
    cables = math.lcm(planes, spines) * draw(st.integers(1, 2))
    site = fabric(
        host={"gpus": 2, "nic_ports": planes},
        network={"routing": "adaptive", "relay": relay},
        switches=[{"name": f"l{n}", "copies": planes} for n in range(4)]
        + [{"name": f"p{n}", "copies": spines} for n in range(2)]
        + [{"name": "c", "copies": cores}],
        links=[
            {"lower": f"l{n}", "upper": f"p{n // 2}", "cables": cables, "gbps": 50}
            | {"spanning_tree": in_tree}
            for n in range(4)
        ]
        + [{"lower": f"p{n}", "upper": "c", "gbps": 50} for n in range(2)],
        hosts=[
            {"names": f"h[{2 * n}-{2 * n + 1}]", "leaves": [f"l{2 * n}", f"l{2 * n + 1}"]}
            for n in range(2)
        ],
    )
    down = draw(st.lists(st.sampled_from([name for *_, name in parts_of(site)]), max_size=2))
    return take_out(site, down) if down else site


def parts_of(site):
    """The kind, tier and name of every part that works."""
    switches, wires = site.switches, site.switches.physical
    is_up = switches.switch_is_up
    found = [("switch", wires.tier[at], wires.names[at]) for at in np.flatnonzero(is_up)]
    return found + [
        ("link", wires.tier[lower], cable_name(switches, at))
        for at, (lower, upper) in enumerate(zip(wires.lower, wires.upper, strict=True))
        if is_up[lower] and is_up[upper] and at not in switches.down_cables
    ]


@settings(max_examples=20)
@given(small_fabrics(), st.data())
def test_the_worst_is_the_worst_of_every_part(site, data):
    order = data.draw(st.permutations(range(4)))
    if data.draw(st.booleans()):
        slots = tuple((site.hosts[host], (0, 1)) for host in order[2:])
        other = Neighbour("other", table(data.draw(random_rows(4)), 4), slots, (), 10)
        site, order = with_neighbours(site, [other]), order[:2]
    workload = table(data.draw(random_rows(2 * len(order))), 2 * len(order))
    placement = on_hosts(site, order, 2)

    def seconds(fail):
        result = placer.evaluate(workload, placement, fail=fail)
        is_cut = any("no route" in sentence for sentence in result.violations)
        return math.inf if is_cut else result.score.comm_seconds

    before = seconds(None)
    every = {part: seconds([part[2]]) for part in parts_of(site)}
    found = worst_failures(workload, placement)
    assert {(x.kind, x.tier) for x in found} == {(k, tier_name(t)) for k, t, _ in every}
    for failure in found:
        alike = {
            n: s
            for (k, t, n), s in every.items()
            if (k, tier_name(t)) == (failure.kind, failure.tier)
        }
        worst = max(alike.values())
        assert alike[failure.part] == pytest.approx(worst)
        assert failure.stops_job == (worst == math.inf)
        if not failure.stops_job and 0 < before < math.inf:
            assert failure.slowdown == pytest.approx(worst / before)


def test_symmetry_leaves_one_part_for_each_entry_until_something_fails():
    switches = placer.load_fabric("dgx-h100-32").switches
    assert [len(set(labels)) for labels in alike_parts(switches)] == [8 + 1, 8]
    # The spine of the dead cable now differs from the other three, and so do its cables.
    hurt = alike_parts(replace(switches, down_cables=(0,)))
    assert [len(set(labels)) for labels in hurt] == [8 + 2, 8 * 2]
