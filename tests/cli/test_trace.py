import json
from pathlib import Path

import pandas as pd
import pytest

import placer
from tests.tracing.generated import entries, one_per_stage, record
from tests.tracing.inference.test_restoring import JOBS, SHAPE

pytestmark = pytest.mark.usefixtures("few_samples")

RUN = JOBS["3D"]


@pytest.fixture
def trace(tmp_path):
    return record(RUN, tmp_path / "trace", one_per_stage(RUN), steps=2)


def test_traffic_lists_each_ranks_calls_over_the_whole_recording(placer_cli, trace):
    facts = placer_cli("traffic --json --trace", trace).json
    # 2 steps of 4 micro batches, each 32 tokens x 256 values x 2 bytes, shared by TP 2.
    assert facts["calls"]["0"]["send"] == facts["calls"]["0"]["recv"] == [8, 8 * 8192]
    assert facts["bytes"]["pp"] == 3 * 2 * 8 * 4 * 8192
    assert sorted(facts["calls"]) == ["0", "16", "24", "8"]
    assert (facts["coverage"]["ranks_seen"], facts["coverage"]["ranks_inferred"]) == (4, 28)


def test_a_saved_trace_reads_back_whole_and_is_a_table_too(placer_cli, trace):
    first = placer_cli("traffic --json --gpus 64 --out saved.parquet --trace", trace).json
    assert placer_cli("traffic --json --trace saved.parquet").json == first
    assert placer_cli("traffic --json --traffic saved.parquet").json["bytes"] == pytest.approx(
        first["bytes"], rel=1e-5
    )
    assert list(pd.read_parquet("saved.parquet")) == ["src", "dst", "bytes", "kind", "phase"]
    assert entries(placer.load_trace("saved.parquet", 96)) == entries(placer.load_trace(trace, 96))


def test_a_saved_trace_keeps_what_dp_implied(placer_cli, trace):
    placer_cli("traffic --dp 8 --out saved.parquet --trace", trace)
    degrees = placer_cli("traffic --json --gpus 64 --trace saved.parquet").json["parallelism"]
    assert (degrees["tp"], degrees["dp"]) == (1, 16)


def test_a_plain_table_or_half_a_file_is_no_saved_trace(placer_cli, trace):
    placer_cli("traffic --model llama-8b --gpus 8 --out table.parquet")
    assert "give it as --traffic" in placer_cli("traffic --trace table.parquet").err
    placer_cli("traffic --out saved.parquet --trace", trace)
    Path("half.parquet").write_bytes(Path("saved.parquet").read_bytes()[:2000])
    assert "truncated" in placer_cli("traffic --trace half.parquet").err


def test_a_plan_needs_its_trace_no_more(placer_cli, trace):
    planned = placer_cli("plan --json --gpus 512 --spares 1 --trace", trace).json
    assert [planned["parallelism"][axis] for axis in ("tp", "pp", "dp")] == [2, 4, 64]
    by_hosts = placer_cli(
        "evaluate --json --gpus 512 --hosts 96 --ranks placement/hosts.txt --trace", trace
    )
    trace.rename("elsewhere")
    again = placer_cli("evaluate --json --ranks placement/plan.json").json
    assert again["score"] == by_hosts.json["score"] == planned["score"]
    failed = Path("placement/hosts.txt").read_text().split()[0]
    assert placer_cli("repair placement/plan.json --failed", failed).code == 0
    assert list(pd.read_csv("repaired/ranks.csv").pp) == [rank // 128 for rank in range(512)]


def test_the_hard_rules_bind_a_trace(placer_cli, trace):
    refusal = placer_cli("plan --gpus-per-host 1 --trace", trace)
    assert (refusal.code, "TP groups tie 2" in refusal.err) == (3, True)


def test_measured_bytes_stand_beside_predicted_ones(placer_cli, trace):
    shape = {"format": "placer-model", "name": "toy", "layers": 8, **SHAPE}
    Path("toy.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in shape.items()))
    command = "traffic --model toy.toml --seq-len 32 --global-batch 32 --trace", trace
    facts = placer_cli(*command, "--json").json
    # The trace had half that batch, which does not change gradients.
    ratios = {
        kind: facts["bytes"][kind] / facts["predicted_bytes"][kind] for kind in ("tp", "pp", "dp")
    }
    assert ratios == pytest.approx({"tp": 0.5, "pp": 0.5, "dp": 1})
    assert "GB predicted" in placer_cli(*command).out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--seq-len 8", "--seq-len describes a model"),
        ("--model llama-8b", "Give one workload"),
        ("--gpus 36", "multiple of 8"),
        ("--steps 0", "--steps is"),
        ("--element-bytes 4", "sizes in bytes"),
        ("--tp 2 --dp 3", "is 24, but the job has 32 GPUs"),
    ],
)
def test_flags_that_do_not_suit_the_trace_are_refused(placer_cli, trace, flags, words):
    refusal = placer_cli("plan", flags, "--trace", trace)
    assert (refusal.code, words in refusal.err) == (2, True)


def test_the_megatron_dump_has_no_gradients_and_plans_only_with_steps(placer_cli, shared):
    dumps = shared / "data/comm-traces/flight-recorder/megatron-moe-16rank"
    refusal = placer_cli("plan --trace", dumps)
    assert (refusal.code, "holds no gradient traffic" in refusal.err) == (2, True)
    assert "covers less than a step" in str(placer_cli("traffic --json --trace", dumps).json)
    planned = placer_cli("plan --json --steps 1 --trace", dumps).json
    assert [planned["parallelism"][axis] for axis in ("tp", "pp", "dp", "ep")] == [4, 2, 2, 8]
    assert "holds no gradient traffic" in " ".join(planned["assumptions"])


def test_public_samples_give_their_arithmetic(placer_cli, shared):
    def sent(name):
        return placer_cli("traffic --json --trace", shared / "data/comm-traces" / name).json

    mebibyte = 2**20
    assert sent("chakra/ring-allreduce-8")["bytes"]["other"] == 8 * 2 * mebibyte * 7 // 8
    assert sent("chakra/all-reduce-4")["bytes"]["dp"] == 4 * 2 * mebibyte * 3 // 4
    assert sent("chakra/all-to-all-4")["bytes"]["ep"] == 4 * mebibyte * 3 // 4
    assert sent("nccl-log/alltoall-3rank-nccl2.7.log.gz")["bytes"]["ep"] == 6 * 101_647_558_084
    generated = sent("chakra/stg-dp2-tp2-pp2")["groups"]
    assert (generated["tp"][0], generated["dp"][0], generated["pp"][0]) == ([0, 2], [0, 1], [0, 4])
    gloo = sent("flight-recorder/gloo-tp2-dp2")
    assert (gloo["groups"]["tp"], gloo["groups"]["dp"]) == ([[0, 1], [2, 3]], [[0, 2], [1, 3]])
    assert (gloo["bytes"]["tp"], gloo["bytes"]["dp"]) == (4 * (12_288 + 1024), 4 * 49_152)
