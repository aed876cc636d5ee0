from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer import InputError
from placer.workload.traffic.collectives import Collective
from placer.workload.traffic.lowering import lower
from tests.workload.jobs import cycles, edges


def ring(domain, rail, members=None):
    """An all-gather in which each member sends 12 bytes."""
    rows = np.array(members or [range(len(domain))])
    size = rows.shape[1]
    call = Collective("all_gather", rows, 12 * size / (size - 1), 1, "dp", "dp")
    return edges(lower([call], np.array(domain), np.array(rail)), "dp")


def test_a_ring_inside_a_host_is_a_cycle():
    assert ring([0, 0, 0], [0, 1, 2]) == pytest.approx(cycles(12, [0, 1, 2]))


def test_hosts_are_visited_in_member_order_not_host_order():
    assert ring([2, 0, 1], [0, 0, 0]) == pytest.approx(cycles(12, [0, 1, 2]))


def test_channels_spread_over_the_members_rails():
    expected = cycles(6, [0, 1], [2, 3], [4, 5], [0, 2, 4], [1, 3, 5])
    assert ring([0, 0, 1, 1, 2, 2], [0, 1] * 3) == pytest.approx(expected)


def test_channels_keep_their_rail_when_gpus_are_swapped():
    assert ring([0, 0, 1, 1], [0, 1, 1, 0]) == pytest.approx(
        cycles(6, [0, 1], [2, 3], [0, 3], [1, 2])
    )


def test_only_rails_that_every_host_has_carry_the_ring():
    expected = cycles(6, [0, 1], [2, 3]) | cycles(12, [1, 2])
    assert ring([0, 0, 1, 1], [0, 1, 1, 2]) == pytest.approx(expected)


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=12, max_size=12),
    st.permutations(range(12)),
    st.sampled_from([2, 3, 4, 6, 12]),
)
def test_rings_conserve_bytes_and_enter_each_domain_once(places, ranks, size):
    domain, rail = zip(*places, strict=True)
    groups = [ranks[first : first + size] for first in range(0, 12, size)]
    found = ring(domain, rail, groups)
    assert sum(found.values()) == pytest.approx(12 * 12)
    for group in groups:
        stops = list(dict.fromkeys(domain[rank] for rank in group))
        common = set.intersection(*({rail[r] for r in group if domain[r] == d} for d in stops))
        between = Counter()
        for (src, dst), volume in found.items():
            if src in group and domain[src] != domain[dst]:
                between[domain[src], domain[dst]] += volume
                assert rail[src] == rail[dst] or not common
            assert (src in group) == (dst in group)
        assert between == pytest.approx(cycles(12, stops) if len(stops) > 1 else {})


def test_a_huge_all_to_all_is_refused_before_it_is_built():
    ranks = np.arange(100_000)
    with pytest.raises(InputError, match="9,999,900,000 rank-to-rank connections"):
        lower([Collective("all_to_all", ranks[None], 1, 1, "ep", "ep")], ranks, ranks)
