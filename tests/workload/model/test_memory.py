import pytest

from placer.workload.model.memory import activation_bytes, peak_memory, state_parts
from tests.workload import jobs
from tests.workload.jobs import PARAMETERS, job, model

# Per token: four inputs, queries, keys, values, attention output, and three MLP values.
SAVED = 4 * 16 + (16 + 8 + 8 + 16) + 3 * 48
LOGITS = 32 * 100 * (2 + 4)


@pytest.mark.parametrize(
    ("settings", "per_parameter"),
    [
        ({"zero": 0}, 2 + 4 + 12),
        ({"zero": 0, "grad_dtype": "bf16"}, 2 + 2 + 12),
        ({"zero": 1}, 2 + 4 + 12 / 4),
        ({"zero": 1, "shard_group": 2}, 2 + 4 + 12 / 2),
        ({"zero": 2}, 2 + (4 + 12) / 4),
        # Two of the eight layers are held whole.
        ({"zero": 3}, (2 + 4 + 12) / 4 + 2 * 2 / 8),
    ],
)
def test_state(settings, per_parameter):
    run = job(dp=4, **settings)
    assert sum(state_parts(run, run.stages[0]).values()) == pytest.approx(
        PARAMETERS * per_parameter
    )


def test_a_pipeline_keeps_its_gradients_whole_with_zero_2():
    whole, sharded = (job(pp=2, dp=4, zero=zero) for zero in (1, 2))
    assert peak_memory(sharded) == peak_memory(whole)


def test_experts_are_sharded_over_their_own_replicas():
    run = job(model(experts=jobs.EXPERTS), dp=4, ep=2)
    dense = 8 * (jobs.ATTENTION + jobs.NORMS + 16 * 4) + 2 * jobs.EMBEDDING + 16
    expected = dense * (6 + 12 / 4) + 8 * 2 * jobs.EXPERT * (6 + 12 / 2)
    assert sum(state_parts(run, run.stages[0]).values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "values"),
    [
        ({"micro_batches": 8}, 4 * 2 * SAVED),
        ({"micro_batches": 3}, 3 * 2 * SAVED),
        ({"micro_batches": 8, "tp": 2, "cp": 2}, 4 * 2 * SAVED / 4),
        ({"micro_batches": 8, "recompute": "selective"}, 4 * 2 * (SAVED - 3 * 16)),
        # Each of two GPUs holds the four inputs whole.
        ({"micro_batches": 8, "tp": 2, "sequence_parallel": False}, 4 * 2 * (SAVED + 4 * 16) / 2),
        ({"micro_batches": 8, "recompute": "full"}, 4 * 2 * 16 + SAVED),
        # Interleaving multiplies the first stage's share by 1 + (pp - 1) / (pp x vpp).
        ({"micro_batches": 8, "vpp": 2}, 4 * 2 * SAVED * (1 + 3 / 8)),
    ],
)
def test_activations_of_the_first_of_four_stages(settings, values):
    run = job(pp=4, **settings)
    assert activation_bytes(run, run.stages[0], 0) == pytest.approx(2 * 32 * values)


def test_the_peak_adds_state_activations_logits_and_the_runtime():
    assert peak_memory(job()) - 2**31 == 18 * PARAMETERS + 2 * 32 * 8 * SAVED + LOGITS


def test_the_peak_is_that_of_the_fullest_stage():
    last = 18 * (7 * jobs.LAYER + jobs.EMBEDDING + 16) + 2 * 32 * 7 * SAVED + LOGITS
    assert peak_memory(job(pp=2, stage_layers=(1, 7), micro_batches=4)) - 2**31 == last
