import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer.score.timing.step_time import estimate_seconds
from placer.workload.model.memory import peak_memory


@settings(max_examples=10)
@given(
    st.sampled_from(["llama-8b", "llama-70b", "gpt3-175b", "mixtral-8x7b"]),
    st.sampled_from([128, 384, 1024, 1536]),
    st.sampled_from([4, 8]),
)
def test_chosen_degrees_use_every_gpu_fit_memory_and_keep_tp_in_a_host(model, gpus, per_host):
    job = placer.load_workload(model, gpus, fabric=placer.load_fabric(gpus_per_host=per_host)).job
    degrees = job.parallelism
    assert degrees.tp * degrees.pp * degrees.dp * degrees.cp == gpus
    assert per_host % degrees.tp == 0
    assert peak_memory(job) <= 0.9 * 80 * 2**30


def test_the_choice_is_within_one_percent_of_any_given_degrees_that_fit():
    site = placer.load_fabric()
    chosen = estimate_seconds(placer.load_workload("llama-70b", 3072).job, site)
    for tp, pp in [(8, 4), (8, 2), (8, 8), (4, 8), (4, 16)]:
        given = placer.load_workload("llama-70b", 3072, tp=tp, pp=pp).job
        assert given.global_batch == 4096 * 3072 // 8192
        assert chosen <= 1.01 * estimate_seconds(given, site)


def test_given_degrees_are_kept_and_the_rest_is_data_parallel():
    degrees = placer.load_workload("llama-70b", 3072, tp=8, pp=4).job.parallelism
    assert (degrees.tp, degrees.pp, degrees.dp, degrees.cp, degrees.vpp) == (8, 4, 96, 1, 1)


def test_the_choice_is_explained():
    assert placer.load_workload("llama-70b", 3072).assumptions[0].startswith("Chose tp ")


def test_memory_savers_are_a_last_resort_and_are_stated():
    # 70.6e9 parameters at 18 bytes are 1,270 GB: 32 GPUs hold them only if all is sharded.
    workload = placer.load_workload("llama-70b", 32, tp=1, pp=1, cp=1)
    assert (workload.job.zero, workload.job.recompute) == (3, "full")
    assert "ZeRO-3, full recomputation" in workload.assumptions[0]


def test_a_model_too_big_for_its_gpus_does_not_fit():
    with pytest.raises(placer.DoesNotFitError, match=r"GB per GPU.*80 GB"):
        placer.plan(placer.load_workload("llama-405b", 8))


def test_the_estimate_agrees_with_the_scorer_when_no_switch_is_in_the_way():
    site = placer.load_fabric(gpus=256)
    workload = placer.load_workload("llama-70b", 256, tp=4, pp=4, cp=2)
    scored = placer.plan(workload, site).score.step_seconds
    assert estimate_seconds(workload.job, site) == pytest.approx(scored)


def test_given_tp_and_pp_add_nothing_unless_memory_needs_it():
    job = placer.load_workload("llama-8b", 64, tp=2, pp=4).job
    assert (job.micro_batch, job.parallelism.vpp, job.parallelism.cp) == (1, 1, 1)
    assert job.parallelism.order == "tp-cp-ep-dp-pp"
    # The logits of one sequence alone take 6 x 131,072 x 128,256 bytes, which is 101 GB.
    assert placer.load_workload("llama-8b", 64, tp=1, pp=1, seq_len=131072).job.parallelism.cp > 1


def test_a_larger_micro_batch_leaves_the_global_batch_alone_and_is_stated():
    workload = placer.load_workload("llama-8b", 8, seq_len=500)
    assert workload.job.micro_batch > 1
    assert workload.job.global_batch == 1_000_000 // 500
    assert f"micro batch {workload.job.micro_batch}:" in workload.assumptions[0]
