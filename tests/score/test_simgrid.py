"""The network model against SimGrid. benchmarks/simulation runs the same check on larger jobs."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from benchmarks.simulation.agreement import Agreement, compare, replay_all, tied_ranks
from benchmarks.simulation.cases import Case, shuffled
from benchmarks.simulation.network import Network
from benchmarks.simulation.replay import Replay, replays_of, simgrid_python, simulate
from placer.fabric.routing.router import NO_ROUTE
from placer.score.links import ecmp, loads, sharing
from placer.score.links.paths import find_paths
from tests.builders import GB, fabric, on_hosts, table, tree
from tests.score.links.routing_cases import busiest_link_only, random_case
from tests.score.links.test_sharing import HELD_BACK, NIC

SMALL = Case(
    "MoE on three tiers, with a failed spine",
    {"model": "mixtral-8x7b", "gpus": 32, "tp": 1, "pp": 4, "ep": 4, "recompute": "full"},
    {
        "hosts": 24,
        "group_hosts": 3,
        "rails": 1,
        "oversubscription": [2, 2],
        "tiers": [{"joins": 4, "parallel": 1}, {"parallel": 1}],
    },
    host={"gpus": 2, "gpu_memory": 400},
    fail="spine",
)


@pytest.fixture(scope="module")
def simgrid(needs):
    needs(simgrid_python(), "SimGrid's Python module (python3-simgrid)")


def test_simgrid_shares_links_by_plain_max_min(simgrid):
    # Link 0 holds two flows to 0.5 GB/s each, which leaves 1.5 GB/s of link 1 to the third. At 2 s
    # they end, and its last 2 of 5 GB take 1 s more.
    flows = [(GB, [0, 1]), (GB, [0]), (5 * GB, [1])]
    assert simulate([Replay("", 0, True, [GB, 2 * GB], flows)])[0] == pytest.approx([3])


@pytest.fixture(scope="module")
def thirty(simgrid):
    site = SMALL.fabric("ecmp")
    in_order = on_hosts(site, np.flatnonzero(site.free.all(axis=1))[:16], 2)
    return list({x.leaf.tobytes(): x for x in shuffled(in_order, 30)}.values())[:30]


def agreement(chosen, routing):
    site = SMALL.fabric(routing)
    return compare(replay_all(SMALL.workload(), [replace(x, fabric=site) for x in chosen]))


@pytest.mark.parametrize("routing", ["ecmp", "adaptive", "pinned"])
def test_times_and_order_agree_on_thirty_placements(thirty, routing):
    found = agreement(thirty, routing)
    assert np.abs(found.gaps).max() <= 0.05
    assert len(found.ours) == 30
    assert found.tau >= 0.9
    assert len(set(found.ranks[1])) >= 10


def test_a_wrong_cable_rate_in_the_model_fails_the_check(thirty, monkeypatch):
    true_rates = loads.cable_rates
    for module in (loads, sharing):
        monkeypatch.setattr(module, "cable_rates", lambda site: 1.1 * true_rates(site))
    found = agreement(thirty[::10], "adaptive")
    assert found.gaps.max() == pytest.approx(0.1, abs=0.01)
    assert not found.holds


def test_both_sides_find_that_small_flows_hold_back_large_ones(simgrid):
    site, _ = tree([9], routing="adaptive")
    found = compare(replay_all(table(HELD_BACK), [on_hosts(site, range(9))]))
    assert [found.ours.item(), found.theirs.item()] == pytest.approx([5 * GB / NIC] * 2)


@pytest.mark.parametrize("routing", ["ecmp", "pinned"])
def test_unlike_flows_agree_on_fabrics_with_planes_mixed_speeds_and_failures(simgrid, routing):
    replays = []
    for seed in [250, *range(350, 390)]:
        description, rows = random_case(seed)
        description["network"]["routing"] = routing
        site, hosts = fabric(**description), len(description["hosts"])
        workload, placement = table(rows, hosts), on_hosts(site, range(hosts))
        if not find_paths(workload, placement).stops_job:
            replays += replays_of(workload, placement, Network(site), seed)
    assert [x.predicted for x in replays] == pytest.approx(simulate(replays)[0], rel=0.02)


@pytest.mark.parametrize("fault", ["gap", "short", "failed"])
def test_a_route_that_is_no_working_path_is_refused(fault):
    site = SMALL.fabric("adaptive")
    whole, damaged = Network(replace(SMALL, fail=None).fabric("adaptive")), Network(site)
    src, dst = whole.leaf(0, 0, 0), whole.leaf(3, 0, 0)
    (_, through_failed), (_, route), *_ = whole.spread(src, dst)
    damaged.check(route, src, dst)
    wrong = {"gap": route[1:], "short": route[:1], "failed": through_failed}[fault]
    with pytest.raises(ValueError, match=r"no working wire|ends at"):
        damaged.check(wrong, src, dst)


@settings(max_examples=40)
@given(st.integers(0, 10_000), st.sampled_from(["ecmp", "pinned"]), st.sampled_from([1, 100_000]))
def test_chosen_paths_are_real_and_carry_the_predicted_load(seed, routing, batch):
    description, rows = random_case(seed)
    description["network"]["routing"] = routing
    site, hosts = fabric(**description), len(description["hosts"])
    workload, placement = table(rows, hosts), on_hosts(site, range(hosts))
    assume((find_paths(workload, placement).tier != NO_ROUTE).all())
    with pytest.MonkeyPatch.context() as patch, busiest_link_only():
        patch.setattr(ecmp, "_BATCH", batch)
        (replay,) = replays_of(workload, placement, Network(site), seed)
    seconds = np.zeros(len(replay.rates))
    for size, route in replay.flows:
        seconds[route] += size / np.array(replay.rates)[route]
    assert seconds.max() == pytest.approx(replay.predicted)


def test_a_tie_on_one_side_only_lowers_tau():
    assert tied_ranks(np.array([3, 1, 1 + 1e-7, 2])).tolist() == [2, 0, 0, 1]
    ours, theirs = np.array([[1], [1], [2.0]]), np.array([[1], [1.01], [2]])
    found = Agreement(ours, theirs, ours > 0, "")
    # Two of three pairs are in the same order, and we tie the other.
    assert found.tau == pytest.approx(2 / math.sqrt(2 * 3))
    assert not found.holds
