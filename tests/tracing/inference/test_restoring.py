"""A trace of a model's job gives back the model's degrees and matrix."""

from dataclasses import replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import placer
from placer.workload.workload import Workload
from tests.tracing.generated import entries, one_per_stage, record
from tests.workload.jobs import job, model

# Every buffer divides evenly among up to 8 members.
SHAPE = {"hidden": 256, "heads": 8, "kv_heads": 4, "ffn": 512, "vocab": 128}
DENSE, TIED = model(**SHAPE), model(**SHAPE, tied_embeddings=True)
MOE = model(**SHAPE, experts={"count": 8, "top_k": 2, "ffn": 128})

JOBS = {
    "3D": job(DENSE, 4, tp=2, pp=4, dp=4),
    "interleaved, tied": job(TIED, 4, tp=2, pp=4, dp=2, vpp=2),
    "two tied stages": job(TIED, 2, tp=4, pp=2, dp=2),
    "context": job(DENSE, 2, tp=2, cp=4, pp=2, dp=2),
    "pipeline inside DP": job(DENSE, 4, "tp-pp-dp", tp=2, pp=4, dp=4),
    "plain all-reduce": job(DENSE, 2, pp=2, dp=8, zero=0),
    "FSDP": job(DENSE, 2, dp=16, zero=3),
    "hybrid sharding": job(DENSE, 2, dp=16, zero=3, shard_group=4),
    "TP and hybrid sharding": job(DENSE, 2, tp=2, dp=8, zero=3, shard_group=4),
    "one replica": job(DENSE, 4, tp=4, pp=4),
    "experts": job(MOE, 2, tp=2, pp=2, dp=8, ep=8, etp=1),
    "experts with TP": job(MOE, 2, tp=2, pp=2, dp=8, ep=4, etp=2),
}


def assert_same(found, run):
    wanted = Workload("model", run)
    for axis in ("tp", "pp", "dp", "cp", "ep"):
        assert found.groups()[axis] == wanted.groups()[axis], axis
    assert entries(found) == pytest.approx(entries(wanted), rel=1e-6)


@pytest.mark.parametrize("described", [True, False], ids=["described", "bare"])
@pytest.mark.parametrize("name", JOBS)
def test_one_rank_per_stage_restores_the_matrix(name, described, tmp_path):
    run = JOBS[name]
    found = placer.load_trace(record(run, tmp_path, one_per_stage(run), described=described))
    assert_same(found, run)
    stages, world = run.parallelism.pp, run.parallelism.world
    assert f"{stages} of {world} ranks seen, {world - stages} inferred" in found.assumptions[0]


def test_a_call_that_every_member_recorded_counts_once(tmp_path):
    run = job(MOE, 2, tp=2, pp=2, dp=4, ep=4, etp=1)
    assert_same(placer.load_trace(record(run, tmp_path)), run)


@settings(max_examples=30)
@given(st.sampled_from(sorted(JOBS)), st.integers(0, 15), st.sets(st.integers(0, 15), max_size=3))
def test_any_recorded_ranks_restore_it_if_each_stage_has_one(tmp_path_factory, name, nth, more):
    run = JOBS[name]
    folder = record(run, tmp_path_factory.mktemp("trace"), {*one_per_stage(run, nth), *more})
    assert_same(placer.load_trace(folder), run)


@settings(max_examples=25)
@given(st.sampled_from(sorted(JOBS)), st.sampled_from([0.5, 1.5, 2, 3]))
def test_scaling_gives_the_matrix_of_the_job_with_that_many_replicas(tmp_path_factory, name, times):
    run = JOBS[name]
    degrees = run.parallelism
    dp = int(degrees.dp * times)
    assume(degrees.dp > 1 and dp % (run.shard_group or 1) == 0)
    folder = record(run, tmp_path_factory.mktemp("trace"), one_per_stage(run))
    larger = replace(run, parallelism=replace(degrees, dp=dp), global_batch=dp * run.micro_batches)
    assert_same(placer.load_trace(folder, larger.parallelism.world), larger)


def test_scaling_refuses_part_of_an_expert_group(tmp_path):
    run = JOBS["experts"]
    record(run, tmp_path, one_per_stage(run))
    # EP 8 in each of 2 stages.
    with pytest.raises(placer.InputError, match="replicas of 16 GPUs"):
        placer.load_trace(tmp_path, 40)


@pytest.mark.parametrize("marked", [True, False], ids=["marked", "repeating"])
def test_bytes_are_per_step(marked, tmp_path):
    run = JOBS["3D"]
    found = placer.load_trace(record(run, tmp_path, one_per_stage(run), steps=3, marked=marked))
    assert_same(found, run)
    assert any("3 steps" in note for note in found.assumptions)


def test_the_steps_flag_divides_the_whole_recording(tmp_path):
    run = JOBS["3D"]
    record(run, tmp_path, one_per_stage(run), steps=2)
    half = {key: size / 2 for key, size in entries(Workload("model", run)).items()}
    assert entries(placer.load_trace(tmp_path, steps=4)) == pytest.approx(half)


def test_layers_that_repeat_inside_one_step_are_not_steps(tmp_path):
    run = job(DENSE, 16, tp=2, pp=2, dp=2)
    assert_same(placer.load_trace(record(run, tmp_path, one_per_stage(run), marked=False)), run)


def test_stages_that_were_not_recorded_copy_the_nearest_and_say_so(tmp_path):
    run = JOBS["3D"]
    found = placer.load_trace(record(run, tmp_path, [0]))
    wanted = entries(Workload("model", run))
    assert entries(found).keys() == wanted.keys()
    pipeline = {key: size for key, size in entries(found).items() if key[2] == "pp"}
    assert pipeline == {key: size for key, size in wanted.items() if key[2] == "pp"}
    assert any("no rank of stage 1, 2, 3" in note for note in found.assumptions)


def test_flags_override_what_is_inferred(tmp_path):
    run = job(DENSE, 2, tp=8)
    record(run, tmp_path, [0], described=False)
    assert placer.load_trace(tmp_path).degrees()["dp"] == 8
    assert_same(placer.load_trace(tmp_path, tp=8), run)
    assert_same(placer.load_trace(tmp_path, dp=1), run)
    with pytest.raises(placer.InputError, match=r"tp 3 .* does not divide the 8 ranks"):
        placer.load_trace(tmp_path, tp=3)
