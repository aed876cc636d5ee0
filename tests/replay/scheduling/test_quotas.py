"""Elastic quotas on four hosts of one GPU. Saving is 10 s, restoring 20 s."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer.errors import InputError
from placer.replay.scheduling.quotas import divide
from tests.replay.simulation.engine_fakes import job, replay

HALVES = [{"name": "a", "min": 2}, {"name": "b", "min": 2}]
RECLAIM = {"enabled": True, "grace_seconds": 120}


def ones(quota, count, submit=0, duration=1000):
    return [job(f"{quota}{at}", submit, duration, 1, quota=quota) for at in range(count)]


def first_wave(run):
    return "".join(name[0] for name, outcome in run.jobs.items() if outcome.start == 0)


def test_what_one_does_not_want_is_split_again():
    # 10, 10 and 20 at first; the 8 that the first leaves are split 2.67 to 5.33.
    assert divide(40, [2, 99, 99], [1, 1, 2]) == [2, 13, 25]


@given(st.integers(0, 99), st.lists(st.tuples(st.integers(0, 40), st.integers(1, 9))))
def test_a_division_wastes_nothing_and_exceeds_no_want(total, claims):
    wants, weights = [want for want, _ in claims], [weight for _, weight in claims]
    parts = divide(total, wants, weights)
    assert sum(parts) == min(total, sum(wants))
    assert all(0 <= part <= want for part, want in zip(parts, wants, strict=True))


@pytest.mark.parametrize(
    ("quotas", "started"),
    [
        (HALVES, "aabb"),
        ([{"name": "a", "weight": 1}, {"name": "b", "weight": 3}], "abbb"),
        ([{"name": "a", "max": 1}, {"name": "b", "max": 2}], "abb"),
        ([*HALVES[:1], {"name": "b"}, {"name": "idle", "min": 1, "lends": False}], "aaa"),
        ([{"name": "p", "max": 2}, *({"name": name, "parent": "p"} for name in "ab")], "ab"),
        ([{"name": "b", "min": 3, "weight": 0.1}], "abbb"),
    ],
    ids=["min", "weight", "max", "no lending", "a parent's max", "unlisted jobs borrow"],
)
def test_how_the_cluster_is_shared(quotas, started):
    assert first_wave(replay(ones("a", 4) + ones("b", 4), quotas=quotas)) == started


def test_borrowed_gpus_are_reclaimed_after_the_grace_time():
    jobs = [*ones("a", 4), job("b", 100, 50, 2, quota="b")]
    assert replay(jobs, quotas=HALVES).jobs["b"].start == 1000
    run = replay(jobs, quotas=HALVES, reclaim=RECLAIM)
    # The two that started last stop at 220, save, wait for "b", restore, and do 780 s more.
    assert run.spans["b"] == (230, 280)
    assert [run.jobs[f"a{at}"].end for at in range(4)] == [1000, 1000, 1080, 1080]


def test_reclaim_frees_room_under_a_parent():
    quotas = [{"name": "p", "min": 2, "max": 2}]
    quotas += [{"name": name, "parent": "p", "min": 1} for name in "ab"]
    run = replay(ones("a", 2) + ones("b", 1, submit=100), quotas=quotas, reclaim=RECLAIM)
    assert run.jobs["b0"].start == 100 + 120 + 10


def test_gangs_larger_than_their_shares_take_turns():
    jobs = [job(name, 0, 500, 4, quota=name) for name in "ab"]
    assert replay(jobs, quotas=HALVES, reclaim=RECLAIM).spans == {"a": (0, 500), "b": (500, 1000)}


def test_a_large_job_does_not_starve_in_its_quota_nor_block_another():
    jobs = [job(f"s{at}", 10 * at, 15, 1, quota="a") for at in range(20)]
    jobs += [job("wide", 1, 5, 2, quota="a"), job("other", 2, 5, 1, quota="b")]
    run = replay(jobs, quotas=[{"name": "a", "max": 2}, {"name": "b"}])
    assert (run.jobs["wide"].start, run.jobs["other"].start) == (15, 2)


def test_preemption_stays_within_a_quota():
    jobs = [*ones("a", 2), *ones("b", 2), job("urgent", 100, 50, 1, quota="a", priority=1)]
    run = replay(jobs, quotas=HALVES, preemption={"enabled": True})
    assert [name for name, outcome in run.jobs.items() if outcome.preemptions] == ["a1"]


def test_jobs_that_no_quota_can_admit_are_rejected():
    quotas = [{"name": "p", "max": 2}, {"name": "a", "parent": "p"}]
    jobs = [job(name, 0, 1, 3, quota=name) for name in "apz"]
    run = replay(jobs, quotas=quotas, unlisted_quotas="reject")
    assert [outcome.reason for outcome in run.jobs.values()] == [
        "needs 3 GPUs, and its quota 'a' can have at most 2",
        "its quota 'p' has children, so it runs no jobs itself",
        "its quota 'z' is not listed",
    ]


def test_minimums_must_fit_the_cluster():
    with pytest.raises(InputError, match="add up to 5 GPUs, but the cluster has 4"):
        replay([], quotas=[{"name": "a", "min": 5}])
