"""A plan needs a whole step."""

import pytest

import placer
from tests.tracing.readers import nccl_logs


def data_parallel(buckets):
    job = nccl_logs.Job(8)
    world = job.communicator(range(8))
    for count in buckets:
        job.call(world, "AllReduce", count)
    return job


@pytest.fixture
def load(tmp_path):
    def loaded(job, lines_cut=0, **flags):
        del job.lines[len(job.lines) - lines_cut :]
        (tmp_path / "nccl.log").write_text(job.text())
        return placer.load_trace(tmp_path / "nccl.log", **flags)

    return loaded


@pytest.mark.parametrize("buckets", [[1000], [1000, 2000, 3000]])
@pytest.mark.parametrize("lines_cut", [1, 4, 7])
def test_a_log_that_ends_inside_a_call_of_its_first_step_is_refused(load, buckets, lines_cut):
    with pytest.raises(placer.InputError, match=r"no whole step.*--steps"):
        placer.plan(load(data_parallel(buckets), lines_cut))
    vouched = placer.plan(load(data_parallel(buckets), lines_cut, steps=0.5))
    # In a ring each of 8 ranks sends 2 x 7/8 of the 4-byte elements, twice a step.
    assert vouched.workload.traffic().bytes.sum() == 14 * 4 * sum(buckets) * 2


def test_a_log_that_ends_inside_a_later_step_is_planned(load):
    plan = placer.plan(load(data_parallel([1000, 2000] * 5), 4))
    assert plan.workload.traffic().bytes.sum() == 14 * 4 * 3000


def test_one_unmarked_step_is_planned_with_a_warning(load):
    assert "shows no steps" in placer.plan(load(nccl_logs.training())).verdict.risk


def test_a_log_that_ends_before_the_gradients_is_refused(load):
    with pytest.raises(placer.InputError, match="holds no gradient traffic"):
        placer.plan(load(nccl_logs.training(), 8, tp=2, pp=2))


def test_one_replica_cannot_be_scaled_to_a_plan(load):
    assert placer.plan(load(data_parallel([1000]), tp=8)).placement.ranks == 8
    with pytest.raises(placer.InputError, match="is of one replica"):
        placer.plan(load(data_parallel([1000]), tp=8, gpus=32))
