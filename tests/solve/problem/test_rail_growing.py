"""Rails for traffic that GPU order would send across them."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer.arrays import relabel
from placer.solve.exact import rail_models
from placer.solve.problem.rail_growing import bytes_on_rail, grow_rails
from tests.builders import GB, table


def test_a_shift_by_nine_changes_rails_once_for_each_rail():
    # It is one cycle through all 64 ranks, and so through all 8 rails.
    workload = table([(rank, (rank + 9) % 64, GB) for rank in range(64)])
    pool = placer.load_fabric("dgx-h100-32", oversubscription=8)
    assert placer.plan(workload, pool, samples=4).score.tier_bytes == 8 * GB


@pytest.mark.parametrize("hosts", [3, 700])
def test_shuffled_chains_each_get_a_rail(hosts):
    random = np.random.default_rng(0)
    ranks = np.array([8 * host + random.permutation(8) for host in random.permutation(hosts)])
    a, b = ranks[:-1].ravel(), ranks[1:].ravel()
    slot, in_order = np.divmod(np.arange(8 * hosts), 8)
    wishes = a, b, random.integers(1, 9, len(a)).astype(float)
    rail = grow_rails(np.arange(8 * hosts), slot, in_order, {8: Counter(range(8))}, wishes)
    assert (rail[a] == rail[b]).all()


@settings(max_examples=60)
@given(st.data())
def test_lanes_and_offers_hold_and_no_slot_alone_can_do_better(data):
    rails = data.draw(st.sampled_from([(0, 1, 2), (0, 0, 2)]))
    slot, position = np.divmod(np.arange(8), 3)
    pairs = [(a, b) for a, b in itertools.combinations(range(8), 2) if slot[a] != slot[b]]
    a, b = np.array(data.draw(st.lists(st.sampled_from(pairs), min_size=1))).T
    wishes, lane = (a, b, np.arange(1.0, len(a) + 1)), np.arange(8)
    for one, other in data.draw(st.lists(st.sampled_from(pairs), max_size=2)):
        lane[lane == lane[other]] = lane[one]
    offers = {3: Counter(rails), 2: Counter(rails)}
    rail = grow_rails(relabel(lane), slot, np.array(rails)[position], offers, wishes)
    if len(set(lane)) < 8:
        assert rail is None or all(len(set(rail[lane == x])) == 1 for x in lane)
    else:
        for at, order in itertools.product(range(3), itertools.permutations(rails)):
            changed = np.where(slot == at, np.array(order)[position], rail)
            assert bytes_on_rail(changed, wishes) <= bytes_on_rail(rail, wishes)
    assert rail is None or not any(Counter(rail[slot == at]) - Counter(rails) for at in range(3))


def test_slots_that_wish_for_nothing_cost_nothing(monkeypatch):
    solved, assign = [], rail_models.assign_rails
    monkeypatch.setattr(rail_models, "assign_rails", lambda *x: solved.append(x) or assign(*x))
    slot, in_order = np.divmod(np.arange(8000), 8)
    wishes = np.array([0]), np.array([7999]), np.array([100.0])
    rail = grow_rails(np.arange(8000), slot, in_order, {8: Counter(range(8))}, wishes)
    assert rail[0] == rail[7999]
    assert (rail == in_order)[8:-8].all()
    # Two slots, in the first pass and in up to four sweeps.
    assert len(solved) <= 2 * 5
