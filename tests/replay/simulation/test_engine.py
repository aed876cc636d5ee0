"""Each cluster policy on a case small enough to work out. Saving is 10 s, restoring 20 s."""

import pytest

from placer.errors import InputError
from placer.replay.scheduling.cluster_policy import ClusterPolicy
from placer.replay.simulation.cluster import Cluster
from placer.replay.simulation.engine import Engine
from tests.builders import tree
from tests.replay.simulation.engine_fakes import FirstFit, OneLink, job, replay

ON = {"enabled": True}
BLOCKED = [job("a", 0, 100, 3), job("wide", 1, 10, 4), job("b", 2, 500, 1)]


def test_a_gang_waits_for_all_its_gpus_and_the_timeline_shows_it():
    run = replay([job("a", 0, 100, 1), job("b", 10, 50, 8)], leaves=(2, 2), per_host=2)
    assert run.spans == {"a": (0, 100), "b": (100, 150)}
    assert run.jobs["b"].queue_seconds == 90
    assert {name: values.tolist() for name, values in vars(run.timeline).items()} == {
        "time": [0, 10, 100, 150],
        "busy_gpus": [1, 1, 8, 0],
        "queued_jobs": [0, 1, 0, 0],
        "queued_gpus": [0, 8, 0, 0],
        "whole_host_gpus": [6, 6, 0, 8],
        "whole_group_gpus": [4, 4, 0, 8],
        "working_gpus": [8, 8, 8, 8],
    }


def test_the_queue_goes_by_priority_and_then_submission():
    jobs = [job("a", 0, 10, 4), job("b", 1, 10, 4), job("c", 2, 10, 3)]
    run = replay([*jobs, job("urgent", 3, 10, 4, priority=1)])
    assert run.spans == {"a": (0, 10), "urgent": (10, 20), "b": (20, 30), "c": (30, 40)}


@pytest.mark.parametrize(
    ("queue", "wide", "small"),
    [({"backfill": False}, 100, 110), ({"reserve": False}, 502, 2), ({}, 100, 110)],
)
def test_who_may_pass_a_blocked_job(queue, wide, small):
    jobs = replay(BLOCKED, queue=queue).jobs
    assert (jobs["wide"].start, jobs["b"].start) == (wide, small)


@pytest.mark.parametrize(("knows", "short"), [(True, 3), (False, 110)])
def test_backfill_uses_the_hosts_that_are_not_reserved(knows, short):
    # Each host has a free GPU. "wide" needs one whole host, so only h0 is kept for it.
    jobs = [job("a", 0, 100, 3), job("b", 0, 200, 3), job("wide", 1, 10, 4)]
    jobs += [job("c", 2, 500, 1), job("d", 3, 5, 1)]
    run = replay(jobs, leaves=(2,), per_host=4, queue={"knows_durations": knows})
    assert [run.jobs[name].start for name in ("c", "wide", "d")] == [2, 100, short]


@pytest.mark.parametrize(("length", "start"), [(97, 3), (98, 110)])
def test_a_job_that_ends_in_time_uses_a_reserved_host_and_passes_a_long_one(length, start):
    # h3 stands idle for "wide" until 100, and "b", which asked first, would outlast that.
    jobs = replay([*BLOCKED, job("short", 3, length, 1)]).jobs
    assert [jobs[name].start for name in ("short", "wide", "b")] == [start, 100, 110]


def test_the_hosts_that_drain_first_are_kept_and_the_idle_one_is_left_to_others():
    # h1 and h2 come free together at 50, which is when "pair" could start with h3 too.
    jobs = [job("long", 0, 900, 1), job("a", 0, 50, 2), job("pair", 1, 10, 2)]
    spans = replay([*jobs, job("late", 2, 500, 1)]).spans
    assert (spans["late"], spans["pair"]) == ((2, 502), (50, 60))


def test_slowed_jobs_that_fill_a_gap_cannot_put_the_head_off_for_ever():
    # At half speed "a" ends at 200, and the fillers from 2, 62 and 122 would each take 60 s.
    # Only the first two end by 100 at full speed.
    jobs = [job("a", 0, 100, 2), job("wide", 1, 10, 4)]
    jobs += [job(f"f{at}", 2, 30, 2) for at in range(9)]
    found = replay(jobs, network=OneLink(0.5)).jobs
    assert [found[name].start for name in ("f0", "f1", "wide", "f2")] == [2, 62, 200, 220]


def test_making_the_head_wait_for_a_tidy_place_gains_short_jobs_nothing():
    class OneLeaf(FirstFit):
        def fits(self, job, free):
            return free.reshape(2, 3).sum(axis=1).max() >= job.gpus

    # h0 and h3 are idle from 5. "trio" can take both under one policy, and just h0 under the other.
    lengths = [5, 100, 100, 5, 300, 300]
    jobs = [job(f"j{at}", 0, length, 1) for at, length in enumerate(lengths)]
    jobs += [job("trio", 6, 10, 3), job("x", 7, 20, 1), job("y", 7, 20, 1)]
    for placing in FirstFit, OneLeaf:
        found = replay(jobs, (3, 3), placing=placing).jobs
        assert [found[name].start for name in ("x", "y", "trio")] == [7, 7, 100]


@pytest.mark.parametrize("stream", [20, 200])
def test_a_reservation_keeps_a_large_job_from_starving(stream):
    # A small job arrives every 10 s and lasts 15 s, so the cluster never empties by itself.
    jobs = [job(f"s{at}", 10 * at, 15, 1) for at in range(stream)] + [job("wide", 1, 5, 4)]
    assert replay(jobs, queue={"reserve": False}).jobs["wide"].start == 10 * (stream - 1) + 15
    assert replay(jobs).jobs["wide"].start == 15


def test_a_reservation_suits_a_job_that_needs_one_leaf():
    class OneLeaf(FirstFit):
        def fits(self, job, free):
            return free.reshape(2, 2).sum(axis=1).max() >= job.gpus

    # h1 and h2 come free, but are on two leaves. h0 and h1 are kept, and "late" takes h2.
    jobs = [job(f"j{at}", 0, length, 1) for at, length in enumerate([100, 5, 5, 300])]
    run = replay([*jobs, job("pair", 6, 9, 2), job("late", 7, 500, 1)], (2, 2), placing=OneLeaf)
    assert (run.jobs["pair"].start, run.jobs["late"].placement.hosts) == (100, ["h2"])


def test_an_end_moves_with_the_speed():
    # "a" does 50 s of work by 100. Both then go at 1/4 until "b" has its 25 s, at 200.
    # The last 25 s of "a" take 50.
    run = replay([job("a", 0, 100, 2), job("b", 100, 25, 2)], network=OneLink(0.5, True))
    assert run.spans == {"a": (0, 250), "b": (100, 200)}
    a = run.jobs["a"]
    assert (a.useful_seconds, a.placement_seconds, a.contention_seconds) == (100, 100, 50)
    assert a.cross_spine_bytes == 100 * 10


def test_priority_buys_a_share_of_bandwidth():
    # At 3 to 1, "high" needs 75 / (3/4) s, in which "low" does 25 s of its 75.
    jobs = [job("low", 0, 75, 2), job("high", 0, 75, 2, priority=7)]
    shares = [{"priority": 5, "weight": 3}, {"priority": 8, "weight": 9}]
    run = replay(jobs, network=OneLink(1, True), bandwidth=shares)
    assert run.spans == {"low": (0, 150), "high": (0, 100)}


def test_preemption_spares_the_highest_that_still_fit():
    jobs = [job("p2", 0, 1000, 1, priority=2), job("p1", 0, 1000, 2, priority=1)]
    jobs += [job("p0", 0, 1000, 1), job("top", 100, 50, 2, priority=3)]
    run = replay(jobs, preemption=ON)
    # Sparing p2 leaves 3 GPUs, sparing p1 too would leave 1, and sparing p0 leaves 2.
    # p1 saves until 110, waits for "top", restores until 180 and has 900 s to go.
    assert run.spans == {"p2": (0, 1000), "p1": (0, 1080), "p0": (0, 1000), "top": (110, 160)}
    p1 = run.jobs["p1"]
    assert (p1.preemptions, p1.checkpoint_seconds, p1.queue_seconds) == (1, 30, 50)
    assert replay(jobs).jobs["top"].start == 1000


def test_nobody_is_preempted_in_vain_or_by_an_equal():
    jobs = [job("equal", 0, 100, 2, priority=1), job("low", 0, 100, 2)]
    run = replay([*jobs, job("wide", 5, 10, 4, priority=1)], preemption=ON)
    assert run.spans == {"equal": (0, 100), "low": (0, 100), "wide": (100, 110)}


def test_two_jobs_share_the_gpus_of_one_victim():
    jobs = [job("a", 0, 100, 2), job("b", 0, 100, 2)]
    jobs += [job("x", 5, 10, 1, priority=1), job("y", 6, 10, 1, priority=1)]
    run = replay(jobs, preemption=ON)
    assert [run.spans[name] for name in "axy"] == [(0, 100), (15, 25), (15, 25)]


def test_best_effort_jobs_fill_a_trough_and_are_evicted():
    jobs = [job("filler", 0, 300, 4, is_best_effort=True, priority=9), job("day", 0, 100, 4)]
    run = replay([*jobs, job("next day", 200, 100, 4)], best_effort=ON)
    # The filler has done 100 s by 200, and does the rest after restoring from 310 to 330.
    assert run.spans == {"day": (0, 100), "filler": (100, 530), "next day": (210, 310)}


def test_best_effort_jobs_use_reserved_hosts():
    jobs = [*BLOCKED[:2], job("filler", 2, 500, 1, is_best_effort=True)]
    run = replay(jobs, best_effort=ON)
    assert (run.jobs["filler"].start, run.jobs["wide"].start) == (2, 110)


def failing(*failures, **more):
    listed = [{"at_seconds": time, "host": host} for time, host in failures]
    return {"listed": listed, "repair_hours": 1, **more}


def test_a_failure_loses_work_and_is_repaired_with_a_spare():
    # The checkpoint at 200 survives, so 50 s are done again after 20 s of restoring.
    run = replay([job("a", 0, 1000, 3)], failures=failing((250, "h1")))
    a = run.jobs["a"]
    assert (a.end, a.repairs, a.redone_seconds, a.checkpoint_seconds) == (1070, 1, 50, 20)
    assert a.placement.hosts == ["h0", "h3", "h2"]
    assert run.timeline.working_gpus.tolist() == [4, 3, 3]


def test_without_a_spare_the_job_waits_for_the_host():
    a = replay([job("a", 0, 1000, 4)], failures=failing((250, "h1"))).jobs["a"]
    assert (a.end, a.repairs, a.queue_seconds) == (250 + 3600 + 20 + 800, 0, 3600)


def test_a_failure_while_saving_loses_the_work_and_voids_the_promise():
    jobs = [job("low", 0, 1000, 4), job("high", 150, 10, 4, priority=1)]
    run = replay(jobs, preemption=ON, failures=failing((155, "h0")))
    assert run.spans == {"high": (3755, 3765), "low": (0, 3765 + 20 + 900)}


def test_jobs_that_failures_never_let_finish_are_given_up():
    often = {"mtbf_hours": 0.001, "repair_hours": 0.001}
    assert "100 times" in replay([job("a", 0, 1e6, 2)], failures=often).jobs["a"].reason
    mostly_down = {"mtbf_hours": 0.01, "repair_hours": 10}
    jobs = [job("all", 600, 10, 8), job("one", 601, 1, 1)]
    run = replay(jobs, (8,), failures=mostly_down, queue={"backfill": False})
    assert "too few hosts" in run.jobs["all"].reason
    assert run.jobs["one"].status == "completed"


def test_a_job_with_no_bandwidth_is_given_up():
    run = replay([job("a", 0, 10, 4), job("b", 1, 10, 1)], network=OneLink(0))
    assert "no bandwidth" in run.jobs["a"].reason
    assert run.spans["b"] == (1, 11)


def test_an_unknown_host_cannot_fail():
    with pytest.raises(InputError, match="'h9', which the fabric lacks"):
        replay([], failures=failing((1, "h9")))


@pytest.mark.parametrize(
    ("jobs", "reasons"),
    [
        ([], []),
        ([job("a", 0, 1, 5), job("b", 1, 0, 1)], ["needs 5 GPUs, and the cluster has 4", ""]),
    ],
)
def test_the_engine_rejects_what_cannot_fit_and_reports_progress(jobs, reasons):
    fabric, ended = tree([4])[0], []
    cluster = Cluster(fabric, FirstFit(fabric), OneLink(), ClusterPolicy())
    outcomes, timeline = Engine(jobs, cluster, 0).run(ended.append)
    assert [outcome.reason for outcome in outcomes] == reasons
    assert ended == list(range(1, len(jobs) + 1))
    assert timeline.busy_gpus[-1] == 0
