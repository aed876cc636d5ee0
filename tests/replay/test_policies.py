import functools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placer.errors import DoesNotFitError, InputError
from placer.fabric.placement import Placement
from placer.replay.histories.templates import JobTemplates
from placer.replay.policies.registry import POLICIES, placement_policy
from placer.score.links.paths import find_paths
from placer.score.rules import broken_rules
from placer.solve import Rules, SolveOptions
from placer.solve.candidates import Candidate

from .clusters import cluster, hosts_of, job, on_hosts, without

CLUSTERS = {
    "uneven leaves": cluster([4, 3, 4, 2]),
    "islands": cluster([3, 3, 4, 2], islands=2),
    "dead NICs": cluster([4, 4, 2], odd={1: {"down_nics": [2]}, 6: {"down_nics": [0, 5]}}),
    "racks": cluster([5, 5, 5], gpus=4, rack=5),
    "six GPUs on two NICs": cluster([4, 4, 4], gpus=6, nics=2),
}
JOBS = [job(size) for size in (1, 3, 6, 12, 16, 24, 48, 80)]
JOBS += [job(size, model="llama-8b", tp=8, pp=2) for size in (16, 48)]
JOBS += [job(32, model="mixtral-8x7b", tp=1, pp=2, ep=8)]


@functools.cache
def shapes_of(name):
    return JobTemplates(CLUSTERS[name])


def policy_on(fabric, name):
    return placement_policy(name, JobTemplates(fabric), 0)


def some_free(fabric, seed):
    random = np.random.default_rng(seed)
    is_used = random.random((len(fabric.hosts), 1)) < random.random() * 0.6
    return fabric.free & ~(is_used & (random.random(fabric.free.shape) < 0.6))


def breaches(shapes, submission, placement, free):
    seen = Placement(replace(shapes.fabric, free=free), placement.host, placement.gpu)
    return broken_rules(find_paths(shapes.workload(submission), seen))


@pytest.mark.parametrize("name", POLICIES)
@settings(max_examples=25)
@given(st.sampled_from(list(CLUSTERS)), st.sampled_from(JOBS), st.integers(0, 999))
def test_what_fits_is_placed_and_repaired_by_the_hard_rules(name, where, submission, seed):
    shapes = shapes_of(where)
    policy, free = placement_policy(name, shapes, seed), some_free(shapes.fabric, seed)
    free.flags.writeable = False
    if not policy.fits(submission, free):
        with pytest.raises(DoesNotFitError):
            policy.place(submission, free)
        return
    assert policy.fits(submission, shapes.fabric.free)
    placed = policy.place(submission, free)
    assert placed.ranks == submission.gpus
    assert not breaches(shapes, submission, placed, free)
    assert placement_policy(name, shapes, seed).place(submission, free).slots == placed.slots

    failed, left = int(placed.host[-1]), free.copy()
    left[placed.host, placed.gpu] = False
    if mended := policy.repair(submission, placed, failed, left):
        stays = placed.host != failed
        assert failed not in mended.host
        assert np.array_equal(mended.host[stays], placed.host[stays])
        assert np.array_equal(mended.gpu[stays], placed.gpu[stays])
        assert not breaches(shapes, submission, mended, free)


@given(st.integers(0, 999), st.integers(9, 60))
def test_a_gang_fits_when_one_island_has_enough_idle_hosts(seed, gpus):
    shapes = shapes_of("islands")
    idle = (free := some_free(shapes.fabric, seed)).all(axis=1)
    expected = max(idle[:6].sum(), idle[6:].sum()) >= -(-gpus // 8)
    assert placement_policy("kueue", shapes, 0).fits(job(gpus), free) == expected


def test_tp_groups_count_only_whole_places_in_a_rack():
    fabric, wide = CLUSTERS["racks"], job(48, model="llama-8b", tp=8, pp=2)
    # Six groups of two trays; a rack of five holds two, and so does a rack of four.
    assert policy_on(fabric, "placer").fits(wide, without(fabric, 0, 5, 10))
    assert not policy_on(fabric, "placer").fits(wide, without(fabric, 0, 1))


@pytest.mark.parametrize("name", POLICIES)
def test_what_can_never_fit_does_not(name):
    fabric = CLUSTERS["islands"]
    for submission in (job(56), job(10**6), job(16, model="llama-8b", tp=16, pp=1)):
        assert not policy_on(fabric, name).fits(submission, fabric.free)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("name-order", [0, 1, 2]),
        ("binpack", [7, 8, 4]),  # the leaf of two, then the leaf of three
        ("spread", [0, 4, 7]),
        *((name, [4, 5, 6]) for name in ("placer", "best-fit", "slurm-tree", "kueue")),
        ("koordinator", [4, 5, 6]),
        ("slurm-block", [4, 5, 6]),
    ],
)
def test_three_hosts_from_leaves_of_four_three_and_two(name, expected):
    fabric = cluster([4, 3, 2])
    assert hosts_of(policy_on(fabric, name).place(job(24), fabric.free)) == expected


def test_placer_takes_the_fullest_leaf_that_holds_a_job_and_scores_nothing(monkeypatch):
    fabric = cluster([2, 4, 4, 3])
    monkeypatch.setattr(Candidate, "score", property(lambda _: pytest.fail("It was scored.")))
    policy, free = policy_on(fabric, "placer"), without(fabric, 2, 10, 11)
    # The first leaf fits exactly but is whole, as is the third, and the last has one host left.
    assert hosts_of(policy.place(job(16), free)) == [3, 4]
    assert hosts_of(policy.place(job(32), free)) == [6, 7, 8, 9]
    assert hosts_of(policy.place(job(16), without(fabric, 2, 10))) == [11, 12]


def test_slurm_block_waits_for_one_block_where_the_others_split_the_job():
    fabric = cluster([4, 4])
    free = without(fabric, 0, 1, 4, 5)
    assert not policy_on(fabric, "slurm-block").fits(job(24), free)
    assert policy_on(fabric, "slurm-tree").fits(job(24), free)


def test_a_small_job_fills_a_used_host_and_keeps_nic_pairs_whole():
    fabric = cluster([2, 2], nics=4)
    free = fabric.free.copy()
    free[3, 4] = False
    policy = policy_on(fabric, "placer")
    # GPUs 4 and 5 share a NIC, and 4 to 7 a side of the host.
    assert policy.place(job(1), free).slots == [("n3", (5,))]
    assert policy.place(job(2), free).slots == [("n3", (6, 7))]
    assert policy.place(job(4), free).slots == [("n3", (0, 1, 2, 3))]
    # A whole host comes from the leaf group that is already in use.
    assert policy.place(job(8), free).hosts == ["n2"]
    assert policy_on(fabric, "spread").place(job(1), free).hosts == ["n0"]


def test_small_jobs_take_the_damaged_host_but_not_its_dead_nic():
    fabric = cluster([2, 2], odd={2: {"down_nics": [0]}})
    policy = policy_on(fabric, "placer")
    assert policy.place(job(4), fabric.free).slots == [("n2", (4, 5, 6, 7))]
    assert 2 not in policy.place(job(24), fabric.free).host


def test_a_gang_that_needs_the_damaged_host_still_runs():
    fabric = cluster([2, 2], odd={2: {"down_nics": [0]}})
    shapes = JobTemplates(fabric)
    placed = placement_policy("random", shapes, 0).place(job(32), fabric.free)
    assert not breaches(shapes, job(32), placed, fabric.free)


@settings(max_examples=25)
@given(st.sampled_from(list(CLUSTERS)), st.sampled_from(JOBS[3:]), st.integers(0, 999))
def test_placer_never_scores_worse_than_best_fit(where, submission, seed):
    shapes = shapes_of(where)
    ours, theirs = (placement_policy(name, shapes, seed) for name in ("placer", "best-fit"))
    if ours.fits(submission, free := some_free(shapes.fabric, seed)):
        usual = SolveOptions(seed=seed).scorer(shapes.workload(submission), Rules())
        scorer = usual.computing()
        placed = [scorer.examine("", x.place(submission, free)) for x in (ours, theirs)]
        assert placed[0].score.seconds <= placed[1].score.seconds


def test_placer_keeps_the_heavy_rings_under_their_leaves():
    fabric, submission = cluster([4, 4], uplinks=1), job(64, model="llama-8b", tp=8, pp=2)
    submission = submission._replace(settings={**submission.settings, "order": "tp-pp-dp"})
    ours, theirs = (
        np.array(hosts_of(policy_on(fabric, name).place(submission, fabric.free))) // 4
        for name in ("placer", "best-fit")
    )
    # Slots alternate between the stages, and each stage has one DP ring of four hosts.
    assert theirs.tolist() == [0, 0, 0, 0, 1, 1, 1, 1]
    assert len(set(ours[::2])) == len(set(ours[1::2])) == 1


def test_the_spare_is_the_one_beside_the_jobs_other_hosts():
    fabric = cluster([2, 2, 3])
    old, free = on_hosts(fabric, 2, 4, 5), without(fabric, 2, 4, 5)
    spares = {
        name: hosts_of(policy_on(fabric, name).repair(job(24), old, 2, free))[0]
        for name in ("placer", "kueue", "name-order")
    }
    assert spares == {"placer": 6, "kueue": 3, "name-order": 0}
    assert policy_on(fabric, "placer").repair(job(24), old, 2, np.zeros_like(free)) is None


def test_an_unknown_policy_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean kueue"):
        policy_on(CLUSTERS["islands"], "kueu")
