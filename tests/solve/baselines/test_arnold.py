import itertools

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import placer
from benchmarks.cases import Job
from placer.solve.baselines.arnold import spread
from placer.solve.control import SearchControl
from tests.solve.baselines.drawing import best, fabric, workload


def objective(groups, alpha_tenths):
    """The paper's, times ten, from each group's minipods."""
    widest = max(len(set(group)) for group in groups)
    return alpha_tenths * len(set(itertools.chain(*groups))) + (10 - alpha_tenths) * widest


@settings(max_examples=60)
@given(
    free=st.lists(st.integers(1, 7), min_size=1, max_size=4),
    groups=st.integers(1, 4),
    size=st.integers(1, 3),
    alpha=st.sampled_from([0, 3, 5]),
)
def test_reaches_the_optimum_of_the_full_program(free, groups, size, alpha):
    assume(groups * size <= sum(free))

    def fits(layout):
        return (np.bincount(np.ravel(layout), minlength=len(free)) <= free).all()

    one_group = itertools.combinations_with_replacement(range(len(free)), size)
    layouts = itertools.combinations_with_replacement(one_group, groups)
    optimum = min(objective(layout, alpha) for layout in layouts if fits(layout))
    found = spread(np.array(free), groups, size, alpha, SearchControl())
    assert found.shape == (groups, size)
    assert fits(found)
    assert objective(found.tolist(), alpha) == optimum


def test_alpha_trades_minipods_against_split_groups():
    # Six triples stay whole only in all six minipods. Four minipods of 5 hold them if some are
    # split in two, which alpha 0.5 prefers: 4 + 2 is less than 6 + 1.
    free = np.array([5, 5, 5, 5, 3, 3])
    assert objective(spread(free, 6, 3, 0, SearchControl()).tolist(), 0) == 10 * 1
    assert objective(spread(free, 6, 3, 5, SearchControl()).tolist(), 5) == 5 * 4 + 5 * 2


def test_keeps_pipelines_in_a_minipod(tmp_path):
    # One pipeline in each pod's leaf: 2 stages x 3 hops x 1 GB x 8 rails, over 2 tiers.
    job = workload(Job(stages=2, replicas=3, dp_gb=1, pp_gb=10), tmp_path)
    assert best("arnold", job, fabric("... | ... | ...", tmp_path)).tier_bytes == 96e9


def test_refuses_traffic_with_no_grid(tmp_path):
    (tmp_path / "star.csv").write_text("src,dst,bytes\n0,8,5\n0,16,6\n0,24,7\n")
    job = placer.load_traffic(tmp_path / "star.csv", gpus=32)
    result = placer.plan(job, fabric("... | ...", tmp_path), baselines="all", objective="bytes")
    assert "arnold would refuse this job." in result.assumptions
    assert {"slurm-tree", "slurm-block", "kueue", "koordinator"} <= set(result.baselines)
