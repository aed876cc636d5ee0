import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer.replay.histories.history import Submission
from placer.replay.metrics import measure
from placer.replay.simulation.records import JobOutcome, Timeline

H = 3600


def done(submit, duration, gpus, wait=0, quota="", **fields):
    lost = sum(value for name, value in fields.items() if name.endswith("_seconds"))
    job = Submission("job", submit, duration, gpus, quota=quota)
    times = {"start": submit + wait, "end": submit + wait + duration + lost, "queue_seconds": wait}
    return JobOutcome(job, "completed", useful_seconds=duration, **times, **fields)


def rejected(submit=0):
    return JobOutcome(Submission("job", submit, H, 99), reason="too big")


def timeline(*rows):
    """Rows of time, busy, free on whole hosts, free in whole groups, and working."""
    time, busy, hosts, groups, working = np.array(rows, dtype=float).T
    return Timeline(time, busy, 0 * time, 0 * time, hosts, groups, working)


IDLE = timeline((0, 0, 8, 8, 8))


def test_every_figure_of_a_small_replay():
    outcomes = [
        done(0, 4 * H, 8, 0, "a", placement_seconds=H, cross_spine_bytes=5, migrations=2),
        done(H, 2 * H, 4, H, "b", contention_seconds=H, cross_spine_bytes=7, preemptions=1),
        done(2 * H, H, 4, 2 * H, "b", checkpoint_seconds=H, redone_seconds=2 * H, repairs=3),
        rejected(4 * H),
    ]
    rows = (0, 8, 24, 16, 32), (H, 12, 16, 0, 32), (1.5 * H, 12, 8, 0, 24), (5 * H, 4, 16, 0, 24)
    found = measure(outcomes, timeline(*rows))
    assert (found.completed, found.rejected, found.rejected_by_reason) == (3, 1, {"too big": 1})
    # The jobs take 5, 4 and 6 hours, and wait 0, 1 and 2; the last ends at hour 8.
    assert found.completion_seconds.model_dump() == {"mean": 5 * H, "p95": 6 * H}
    assert found.queue_seconds.model_dump() == {"mean": H, "p95": 2 * H}
    assert found.makespan_seconds == 8 * H
    assert found.useful_gpu_hours == 8 * 4 + 4 * 2 + 4 * 1 == 44
    assert (found.checkpoint_gpu_hours, found.redone_gpu_hours) == (4, 8)
    assert found.held_gpu_hours == 44 + 8 + 4 + 4 + 8
    assert (found.placement_slowdown, found.contention_slowdown) == pytest.approx((8 / 44, 4 / 44))
    # The jobs that run arrive from hour 0 to hour 2, so the rows count for 2, 1, 1 and 0 halves.
    busy, working = 2 * 8 + 12 + 12, 2 * 32 + 32 + 24
    assert found.utilisation == pytest.approx(busy / working)
    assert found.fragmentation == pytest.approx(1 - (2 * 24 + 16 + 8) / (working - busy))
    assert found.group_fragmentation == pytest.approx(1 - 2 * 16 / (working - busy))
    a, b = 32 / (8 * 5), 12 / (4 * 4 + 4 * 6)
    assert [quota.progress for quota in found.quotas.values()] == pytest.approx([a, b])
    assert found.fairness == pytest.approx((a + b) ** 2 / (2 * (a * a + b * b)))
    assert found.cross_spine_bytes == 12
    assert (found.preemptions, found.migrations, found.repairs) == (1, 2, 3)


def test_jobs_that_arrive_at_once_are_measured_until_the_last_ends():
    rows = (0, 8, 0, 0, 8), (H, 4, 0, 0, 8), (3 * H, 0, 8, 8, 8)
    found = measure([done(0, H, 4), done(0, 3 * H, 4)], timeline(*rows))
    assert found.utilisation == pytest.approx((8 + 2 * 4) / (3 * 8))
    assert (found.fragmentation, found.fairness) == (1, None)


def test_nothing_completed_gives_no_figures():
    found = measure([rejected()], IDLE)
    assert found.completion_seconds is found.utilisation is found.placement_slowdown is None


@given(st.lists(st.tuples(st.integers(0, 1000), st.sampled_from("abc")), min_size=1, max_size=60))
def test_p95_is_the_least_wait_that_covers_95_percent_and_fairness_is_a_share(jobs):
    found = measure([done(0, 10, 1, wait, quota) for wait, quota in jobs], IDLE)
    waits = sorted(wait for wait, _ in jobs)
    assert found.queue_seconds.p95 == waits[-(-95 * len(waits) // 100) - 1]
    if len(found.quotas) > 1:
        assert 1 / len(found.quotas) <= found.fairness <= 1 + 1e-12


def test_the_wait_by_gpu_counts_a_job_once_for_each_gpu():
    found = measure([done(0, 10, 1, 100), done(0, 10, 9, 200)], IDLE)
    assert found.gpu_queue_seconds == pytest.approx((100 + 9 * 200) / 10)
