import pytest

from benchmarks import slurm
from benchmarks.cases import Cluster, host_names
from placer.solve.baselines.request import FreePlaceTree
from placer.solve.baselines.slurm_tree import choose
from tests.solve.baselines.drawing import tree


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize(
    ("drawing", "needed", "hosts"),
    [
        # Leaves of 4, 3 and 2: the second is the tightest that holds 3.
        (".... x... xx..", 3, [5, 6, 7]),
        # No leaf holds 6, so the roomiest goes first; the last is the tightest for the other 2.
        (".... x... xx..", 6, [0, 1, 2, 3, 10, 11]),
        # Pods of 8 and 6 both hold 5, and the tighter wins although its leaves are smaller.
        (".... .... | x... x...", 5, [9, 10, 11, 13, 14]),
    ],
)
def test_takes_the_tightest_switch_that_holds_the_job(drawing, needed, hosts, old):
    assert choose(tree(drawing), needed, old).tolist() == hosts


def test_a_nearer_leaf_must_hold_the_rest_now_but_had_to_compare_well_in_22_05():
    # Only the second pod holds 6, and its leaf of 4 goes first. For the other 2, the scan starts
    # at the far leaf of 2, and the near leaf of 3 challenges it: it holds 2, but less tightly.
    drawn = tree("xx.. | .... x...")
    assert choose(drawn, 6).tolist() == [4, 5, 6, 7, 9, 10]
    assert choose(drawn, 6, old=True).tolist() == [2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("cluster", "needed"),
    [
        (Cluster(4, 4, 8, 0.4), 5),
        (Cluster(4, 4, 8, 0.4), 45),
        (Cluster(3, 12, 4, 0.3), 70),
        (Cluster(8, 4, 32, 0.5), 384),
        (Cluster(6, 8, 16, 0.2), 150),
    ],
)
def test_picks_the_same_hosts_as_the_real_controller(needs, cluster, needed):
    needs(slurm.is_available(), "root, slurmctld, slurm-client, munge and iproute2")
    free = cluster.free(seed=needed)
    hosts = host_names(range(cluster.size))
    real = slurm.allocate(cluster.topology(), hosts, host_names(free), needed)
    drawn = FreePlaceTree.of(free, cluster.labels(free))
    rules = [True] if real.version.startswith("22.05") else [False, True]
    assert real.hosts in [host_names(choose(drawn, needed, old)) for old in rules]
