"""Published directions, at small sizes. `python -m benchmarks.fabrics` has them at full size."""

import pytest

import placer
from benchmarks.fabrics import ROUNDING, USUAL, fragmented, rail_only_over_optimized
from placer.studies.comparison import bytes_per_tier


@pytest.mark.parametrize(
    ("name", "hosts", "free"),
    [("meta-roce-24k", 768, "gpu[0364-0403]"), ("alibaba-hpn7", 3840, "gpu[1900-1939]")],
)
def test_a_job_that_must_span_pods_ties_or_beats_every_baseline(name, hosts, free):
    # 20 hosts are free on each side of the boundary between the pods, and the job needs 32.
    fabric = placer.load_fabric(name, hosts=hosts, available=free)
    workload = placer.load_workload("llama-70b", 256, tp=8, pp=4)
    plan = placer.plan(workload, fabric, baselines="all", samples=20)
    assert bytes_per_tier(plan.score)["core"] > 0
    assert len(plan.baselines) == 8
    assert plan.score.seconds * 0.98 <= min(each.seconds for each in plan.baselines.values())


def test_it_is_faster_when_oversubscribed_pods_are_fragmented():
    # Smaller jobs hardly load the cores, and gain less than the sampling error.
    workload = placer.load_workload("llama-70b", 4096, tp=4, cp=2, pp=4, vpp=5)
    plan = placer.plan(workload, fragmented("meta-roce-24k", 768, 0.75), samples=20)
    assert bytes_per_tier(plan.score)["core"] > 0
    for other in map(plan.baselines.get, USUAL):
        error = plan.score.ecmp.comm_seconds_error + other.ecmp.comm_seconds_error
        assert plan.score.comm_seconds + 2 * error < other.comm_seconds
        assert plan.score.seconds * ROUNDING < other.seconds


def test_on_pinned_paths_it_ties_in_time_and_is_the_most_compact():
    workload = placer.load_workload("llama-70b", 4096, tp=8, pp=2)
    plan = placer.plan(workload, fragmented("alibaba-hpn7", 3840, 0.14))
    assert bytes_per_tier(plan.score)["core"] > 0
    for other in map(plan.baselines.get, USUAL):
        assert plan.score.seconds * 0.98 <= other.seconds
        assert plan.score.tier_bytes < other.tier_bytes


def test_more_queue_pairs_lessen_ecmp_slowdown_and_pinned_paths_beat_ecmp():
    workload = placer.load_workload("llama-8b", 64, tp=8, pp=1)
    sweep = {"routing": "ecmp,pinned", "qps": [1, 2, 8], "hosts": 8, "samples": 400}
    scores = [x.plan.score for x in placer.compare(workload, "meta-roce-24k", **sweep).outcomes]
    one, two, eight = (score.ecmp.slowdown_mean for score in scores[:3])
    assert one > two > eight > 1
    for hashed, pinned in zip(scores[:3], scores[3:], strict=True):
        assert pinned.seconds < hashed.seconds


def test_rail_only_matches_rail_optimized_for_a_dense_model():
    workload = placer.load_workload("llama-70b", 512, tp=8, pp=4)
    assert rail_only_over_optimized(workload) == pytest.approx(1, abs=1e-3)


def test_rail_only_does_not_beat_rail_optimized_for_moe():
    # Groups of 8 experts with 2 GPUs each span hosts.
    workload = placer.load_workload("mixtral-8x7b", 64, tp=2, pp=2, ep=8, etp=2)
    assert rail_only_over_optimized(workload) * ROUNDING >= 1
