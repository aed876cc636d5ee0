import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer.launch.frameworks.registry import cannot_start
from placer.parallelize.layouts import Layouts
from placer.parallelize.ranking import Ranking
from placer.score.timing.step_time import estimate_seconds
from placer.workload.model.memory import peak_memory
from placer.workload.settings import TrainingOptions


def ranked(model, fabric, **given):
    fixed = TrainingOptions(**given)
    jobs = Layouts(placer.load_model(model), fixed, fabric).jobs
    return jobs, Ranking(jobs, fixed, fabric)


@settings(max_examples=12)
@given(
    st.sampled_from(["llama-8b", "gpt3-175b", "mixtral-8x7b"]),
    st.sampled_from([16, 96, 512]),
    st.sampled_from([25, 400]),
    st.sampled_from(["none", "selective", "full"]),
    st.randoms(use_true_random=False),
)
def test_the_floor_is_a_lower_bound_and_megatron_runs_every_layout(model, gpus, gbps, what, random):
    fabric = placer.load_fabric(gpus=gpus, nic_gbps=gbps)
    jobs, ranking = ranked(model, fabric, gpus=gpus)
    assert len({job.global_batch for job in jobs}) == 1
    for layout in random.sample(jobs, 20):
        job = replace(layout, recompute=what)
        assert ranking.lower_bound(job) <= estimate_seconds(job, fabric) * (1 + 1e-9)
        assert "megatron" not in cannot_start(job)


def test_the_lazy_order_equals_trying_every_memory_setting_of_every_layout():
    fabric = placer.load_fabric(gpus=16, gpu_memory=40)
    jobs, ranking = ranked("llama-8b", fabric, gpus=16, cp=1, micro_batch=1)
    expected = []
    for layout in jobs:
        ways = itertools.product([0, 1, 2, 3], ["none", "selective", "full"])
        variants = [replace(layout, zero=zero, recompute=what) for zero, what in ways]
        fitting = [job for job in variants if peak_memory(job) <= 0.9 * 40 * 2**30]
        usual = [job for job in fitting if job.zero < 3 or job.parallelism.pp == 1]
        times = [estimate_seconds(job, fabric) for job in usual]
        expected += [min(times)] if times else []
    assert [choice.seconds for choice in ranking] == pytest.approx(sorted(expected))
    assert {choice.job.recompute for choice in ranking} == {"none", "selective", "full"}


def test_interleaving_goes_beyond_eight_chunks_and_stops_at_sixteen():
    jobs, _ = ranked("gpt3-175b", placer.load_fabric(), gpus=64, tp=8, pp=4, global_batch=128)
    # 24 layers a stage
    assert {job.parallelism.vpp for job in jobs} == {1, 2, 3, 4, 6, 8, 12}
