import numpy as np
import pytest

import placer
from placer.fabric.placement import Placement
from placer.score.links.paths import find_paths
from placer.score.rules import broken_rules
from tests.builders import GB, fabric, on_hosts, table

# Two TP pairs, with DP between them.
JOB = table([(0, 1, GB, "tp"), (2, 3, GB, "tp"), (0, 2, GB, "dp"), (1, 3, GB, "dp")])
SITE = placer.load_fabric(hosts=3, gpus_per_host=4, exclude="gpu0002")


@pytest.mark.parametrize(
    ("hosts", "gpus", "broken"),
    [
        ([0, 0, 1, 1], [0, 1, 0, 1], set()),
        ([0, 0, 0, 0], [3, 1, 0, 2], set()),
        ([0, 0, 1, 1], [0, 0, 0, 0], {"one-rank-per-gpu"}),
        ([0, 0, 2, 2], [0, 1, 0, 1], {"available"}),
        ([0, 0, 1, 1], [0, 1, 1, 0], {"dp-on-rail"}),
        ([0, 0, 0, 1], [0, 1, 2, 1], {"tp-in-domain"}),
        ([0, 1, 0, 1], [0, 0, 1, 1], {"tp-in-domain", "consecutive"}),
    ],
)
def test_each_rule_is_noticed(hosts, gpus, broken):
    placement = Placement(SITE, np.array(hosts), np.array(gpus))
    assert set(broken_rules(find_paths(JOB, placement))) == broken


def test_a_breach_is_counted_and_its_first_case_named():
    placement = Placement(SITE, np.array([0, 0, 1, 1]), np.array([0, 1, 1, 0]))
    assert broken_rules(find_paths(JOB, placement))["dp-on-rail"] == (
        "DP traffic changes rails on 2 connections, first rank 0 (gpu0000 GPU 0) to rank 2 "
        "(gpu0001 GPU 1)."
    )


def test_hosts_on_two_islands_are_not_connected():
    site = fabric(
        host={"gpus": 2},
        switches=[{"name": "a"}, {"name": "b"}],
        hosts=[{"names": "h0", "leaves": ["a"]}, {"names": "h1", "leaves": ["b"]}],
    )
    assert set(broken_rules(find_paths(JOB, on_hosts(site, [0, 1], per_host=2)))) == {"connected"}
