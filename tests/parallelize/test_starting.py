"""placer chooses nothing that cannot start, and refuses what neither framework can."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer.errors import InputError
from placer.workload.model.memory import activation_bytes
from placer.workload.settings import TrainingOptions
from placer.workload.starting import refuse_if_cannot_start
from tests.workload.jobs import EXPERTS, job, model


def chosen(name, gpus, **given):
    return placer.load_workload(name, gpus, **given).job


def test_zero_3_gets_no_pipeline_and_a_pipeline_no_zero_3():
    assert chosen("llama-405b", 512, zero=3).parallelism.pp == 1
    given = {"tp": 1, "pp": 7, "ep": 8, "etp": 1, "vpp": 1, "recompute": "full"}
    assert chosen("deepseek-v3", 448, **given).zero == 1


def test_experts_without_sequence_parallelism_get_degrees_that_start():
    assert chosen("mixtral-8x7b", 128, sequence_parallel=False).parallelism.tp == 1
    # Only torchtitan has them with TP, and it does not split an expert.
    assert (
        chosen("mixtral-8x7b", 128, tp=2, pp=4, ep=4, sequence_parallel=False).parallelism.etp == 1
    )


def test_interleaving_with_open_degrees_gets_whole_rounds():
    found = chosen("llama-70b", 192, vpp=3)
    assert found.micro_batches % found.parallelism.pp == 0


def test_a_search_says_what_would_not_start():
    found = placer.search("llama-8b", 16, tp=2, zero=3, top=2)
    assert {each.job.parallelism.pp for each in found.configurations} == {1}
    assert "cannot-start" in [each.reason for each in found.ruled_out]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(*[st.integers(1, 9)] * 4, st.sampled_from([2048, 8192, 131072]))
def test_the_default_batch_fills_the_pipeline_in_whole_rounds(dp, pp, vpp, micro, tokens):
    given = TrainingOptions(gpus=dp * pp, tp=1, pp=pp, vpp=vpp, micro_batch=micro, seq_len=tokens)
    batches, rest = divmod(given.sequences(model()), dp * micro)
    assert (rest, batches >= pp) == (0, True)
    assert vpp == 1 or batches % pp == 0


def test_longer_rounds_hold_more_activations():
    # Stage 0 warms up with 2 (pp - 1) + (vpp - 1) x round + 1 chunks. 16 micro batches on 3 stages
    # need rounds of 4.
    whole, ragged = (job(model(layers=6), batches, pp=3, vpp=2) for batches in (15, 16))
    held = [activation_bytes(run, run.stages[0], 0) for run in (whole, ragged)]
    assert held[1] / held[0] == pytest.approx((4 + 4 + 1) / (4 + 3 + 1))


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (job(dp=2, pp=2, zero=3), "2 ranks over all 4.*at least pp = 2"),
        (job(model(experts=EXPERTS), tp=2, dp=2, ep=2, etp=2, sequence_parallel=False), "etp 1"),
        (job(model(experts=EXPERTS), dp=4, ep=4, shard_group=2), "2 copies.* the 1 replicas"),
    ],
)
def test_what_neither_framework_starts_is_refused(run, words):
    with pytest.raises(InputError, match=words):
        refuse_if_cannot_start(run)
