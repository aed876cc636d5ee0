"""Planning round failures and other jobs."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer.fabric.state.failures import take_out
from placer.score.background import Neighbour, with_neighbours
from placer.score.links.paths import find_paths
from placer.score.rules import broken_rules
from tests.builders import GB, fabric, grid_rows, on_hosts, random_rows, table
from tests.score.test_faults import parts_of

NIC = 50 * GB


def clos(groups, hosts, rails=1, pods=1, **network):
    """Leaf groups of `hosts` hosts, with one GPU per rail. Each leaf has a cable to two spines."""
    leaves = [[f"l{group}r{rail}" for rail in range(rails)] for group in range(groups)]
    uppers = [f"s{pod}" for pod in range(pods)]
    return fabric(
        host={"gpus": rails},
        network={"routing": "adaptive"} | network,
        switches=[{"name": name} for group in leaves for name in group]
        + [{"name": name, "copies": 2} for name in uppers + ["c"] * (pods > 1)],
        links=[
            {"lower": name, "upper": uppers[at % pods]}
            for at, group in enumerate(leaves)
            for name in group
        ]
        + [{"lower": name, "upper": "c"} for name in uppers * (pods > 1)],
        hosts=[
            {"names": f"h[{at * hosts}-{at * hosts + hosts - 1}]", "leaves": group}
            for at, group in enumerate(leaves)
        ],
    )


def ring(hosts, rails=1):
    ranks = hosts * rails
    return table([(rank, (rank + rails) % ranks, NIC, "dp") for rank in range(ranks)])


def groups_used(plan, hosts):
    return set((plan.placement.host // hosts).tolist())


@settings(max_examples=30)
@given(st.data())
def test_plans_are_valid_and_bounds_hold_under_random_failures(data):
    rails, slots = data.draw(st.integers(1, 2)), data.draw(st.integers(2, 3))
    pool = clos(3, 2, rails, data.draw(st.integers(1, 2)), relay=data.draw(st.booleans()))
    names = [name for *_, name in parts_of(pool)]
    pool = take_out(pool, data.draw(st.lists(st.sampled_from(names), min_size=1, max_size=4)))
    rows = [(rank, rank + rails, GB, "pp") for rank in range((slots - 1) * rails)]
    workload = table(rows + data.draw(random_rows(slots * rails, ("pp", "other"))), slots * rails)
    # The two hosts of a leaf group are alike.
    every = {tuple(h // 2 for h in p): p for p in itertools.permutations(range(6), slots)}
    paths = (find_paths(workload, on_hosts(pool, hosts, rails)) for hosts in every.values())
    valid = [each.tier_bytes for each in paths if not broken_rules(each)]
    try:
        plan = placer.plan(workload, pool, objective="bytes", ranks_per_host=rails)
    except placer.DoesNotFitError as error:
        plan = str(error)
    if isinstance(plan, str):
        assert "no route" in plan or "The job needs" in plan
        # With rails, a job may happen to use only the routes that are left.
        assert not valid or rails > 1
        return
    assert not broken_rules(find_paths(workload, plan.placement))
    assert plan.solver.bound <= min([*valid, plan.solver.objective])


@pytest.mark.parametrize("objective", ["time", "bytes"])
@pytest.mark.parametrize(
    "fail", ["l0r1", "l0r1:s0#all", "l0r1:s0/0", "l0r1,l1r1", "l0r0:s0/0,l1r0:s0/1"]
)
def test_the_plan_keeps_off_the_damage(fail, objective):
    plan = placer.plan(ring(4, 2), clos(4, 2, rails=2), fail=fail, objective=objective)
    damaged = {group for group in range(4) if f"l{group}" in fail}
    assert not groups_used(plan, 2) & damaged
    assert (plan.violations, plan.score.comm_seconds) == ((), pytest.approx(1))


def test_a_leaf_without_uplinks_still_serves_a_job_that_fits_under_it():
    pool = take_out(clos(2, 3), "l0r0:s0#all")
    pool = replace(pool, free=pool.free & (np.arange(6) < 5)[:, None])
    assert groups_used(placer.plan(ring(3), pool), 3) == {0}
    with pytest.raises(placer.DoesNotFitError, match="2 islands with no links"):
        placer.plan(ring(4), pool)


def test_a_refusal_names_the_leaf_without_uplinks():
    with pytest.raises(placer.DoesNotFitError, match=r"no route.*also --fail l0r1"):
        placer.plan(ring(4, 2), clos(2, 2, rails=2), fail="l0r1:s0#all")


@pytest.mark.parametrize("objective", ["time", "bytes"])
@pytest.mark.parametrize("loud", [0, 2])
def test_of_two_equal_places_the_quiet_one_is_taken(objective, loud):
    # Four leaves of three hosts. Each has one host taken, and two of those talk without pause.
    pool = clos(4, 3)
    pool = replace(pool, free=pool.free & (np.arange(12) % 3 > 0)[:, None])
    slots = ((f"h{3 * loud}", (0,)), (f"h{3 * loud + 3}", (0,)))
    pool = with_neighbours(pool, [Neighbour("other", ring(2), slots, (), 1)])
    pairs = table([(a, b, NIC) for a in range(4) for b in range(4) if a != b])
    plan = placer.plan(pairs, pool, objective=objective)
    assert groups_used(plan, 3) == {2 - loud, 3 - loud}
    # A NIC sends for 3 s. Four flows cross on two cables: 2 s, or 3 s at a mean load of a half.
    assert plan.score.comm_seconds == pytest.approx(3)


def test_at_a_realistic_size_the_quiet_leaf_groups_are_taken():
    # Half of each of 8 leaf groups is free. In the first four, the other half is sending.
    pool = placer.load_fabric(gpus=2048, oversubscription=4)
    is_free = np.arange(256) % 32 >= 16
    pool = replace(pool, free=pool.free & is_free[:, None])
    slots = tuple((pool.hosts[h], tuple(range(8))) for h in np.flatnonzero(~is_free)[:64])
    other = table([(rank, (rank + 128) % 512, NIC) for rank in range(512)])
    pool = with_neighbours(pool, [Neighbour("other", other, slots, (), 4)])
    plan = placer.plan(placer.load_workload("llama-70b", 512, tp=8, pp=4, cp=1), pool, samples=8)
    assert groups_used(plan, 32) == {4, 5, 6, 7}
    assert plan.score.seconds < plan.baselines["best-fit"].seconds


def test_repair_replaces_the_hosts_that_a_failure_cuts_off():
    old = placer.plan(table(grid_rows(1, 6, GB, 0)), clos(5, 2))
    first = min(groups_used(old, 2))
    for fail in (f"l{first}r0", f"l{first}r0:s0#all"):
        new = placer.repair(old, fail=fail, available=old.placement.fabric.hosts)
        assert first not in groups_used(new, 2)
        assert (len(new.repair.replacements), new.violations) == (2, ())
    assert not placer.repair(old, fail="spine").repair.replacements
