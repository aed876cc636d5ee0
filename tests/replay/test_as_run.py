import pytest

import placer
from placer.replay.as_run import score_as_run
from placer.replay.histories.history import History
from placer.replay.histories.reading import load_history
from placer.replay.histories.templates import JobTemplates
from placer.score.scorer import score

from .clusters import cluster, job

SHAPES = JobTemplates(cluster([2, 2, 2, 2], uplinks=1, islands=2))


def ran_on(*hosts, each=8, gpus=None, **settings):
    return job(gpus or each * len(hosts), hosts=[(f"n{at}", each) for at in hosts], **settings)


def scored(*jobs, has_rank_order=False):
    return score_as_run(History("past", jobs, len(jobs), {}, (), has_rank_order), SHAPES)


def test_a_ring_that_alternates_between_two_leaves_crosses_twice_as_often():
    result = scored(ran_on(0, 2, 1, 3), has_rank_order=True)
    (found,) = result.jobs
    # All four edges of the ring leave their leaf, and two must.
    assert found.as_run.cross_spine_bytes == pytest.approx(2 * found.placer.cross_spine_bytes)
    assert found.placer.step_seconds < found.as_run.step_seconds
    assert found.hosts == ("n0", "n2", "n1", "n3")
    assert sorted(found.placer_hosts) == ["n0", "n1", "n2", "n3"]
    assert "assumed" not in result.assumptions[0]


def test_a_good_order_is_kept_and_a_missing_one_is_owned_up_to():
    result = scored(ran_on(3, 2, 1, 0), ran_on(0, 2, each=2))
    assert [x.placer.cross_spine_bytes / x.as_run.cross_spine_bytes for x in result.jobs] == [1, 1]
    assert "no rank order" in result.assumptions[0]


def test_an_order_that_sends_more_is_not_kept_for_a_gain_inside_the_error(monkeypatch):
    def score_by_order(workload, placement, **settings):
        """The zigzag, which crosses twice as often, is made 1% faster than any other order."""
        seconds = 0.99 if placement.hosts == ["n0", "n2", "n1", "n3"] else 1
        found = score(workload, placement, **settings)
        return found.model_copy(update={"step_seconds": seconds})

    monkeypatch.setattr("placer.replay.as_run.score", score_by_order)
    (found,) = scored(ran_on(0, 2, 1, 3), has_rank_order=True).jobs
    assert (found.as_run.seconds, found.placer.seconds) == (0.99, 1)


def test_the_rest_are_counted_by_reason():
    result = scored(
        job(16),
        job(8),
        ran_on(0, 99),
        ran_on(0),
        ran_on(0, 4),
        ran_on(0, 1, gpus=24),
        ran_on(0, 1, each=16),
        ran_on(0, 1, each=4, model="llama-8b", tp=8, pp=1),
    )
    assert not result.jobs
    assert result.unscored == {
        "named no hosts": 2,
        "ran on a host that the fabric does not have": 1,
        "ran inside one host, where order does not matter": 1,
        "ran on hosts that the fabric does not connect": 1,
        "named hosts for another number of GPUs than it used": 1,
        "used more GPUs on a host than the fabric's hosts have": 1,
        "ran on hosts that would split the assumed TP groups": 1,
    }


def test_the_lingjun_jobs_of_48_gpus(shared):
    folder = shared / "data/job-traces/lingjun-2023"
    history = load_history([folder / "job-first-15.csv", folder / "worker-first-50.csv"])
    result = score_as_run(history, JobTemplates(placer.load_fabric(folder / "topo.csv")))
    large = {found.job_id: found for found in result.jobs if found.gpus == 48}
    # Seven were given the same six hosts on five leaves, and one of them never ran.
    assert len(large) == 6
    assert {found.leaf_groups for found in large.values()} == {5}
    # Its leaves were S26, S23, S18, S22, S21 and S22: six edges leave a leaf, and five must.
    found = large["dlc1l3ajnoq4jyuw"]
    assert found.placer.cross_spine_bytes / found.as_run.cross_spine_bytes == pytest.approx(5 / 6)
