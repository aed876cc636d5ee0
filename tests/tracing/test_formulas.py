"""Every difference between the formulas and the samples that docs/concepts/evidence.md names."""

from pathlib import Path

import pytest

from placer.tracing.readers.pytorch import flight_recorder, plain_pickle
from placer.workload.job import Job
from placer.workload.model.catalogue import load_model
from placer.workload.parallelism import Parallelism
from placer.workload.traffic.calls import stage_calls
from tests.tracing.readers.reader_checks import read_files, sample_files

MODELS = Path(__file__).parent / "models"


@pytest.fixture
def check(shared, placer_cli):
    """Checks bytes per GPU, as {kind: (sample, formula)}, against the command and GB figures."""

    def run(sample, model, flags, figures, gigabytes):
        trace = shared / "data/comm-traces/aicb" / sample
        result = placer_cli("traffic --json --trace", trace, "--model", MODELS / model, flags).json
        for kind in ("tp", "cp", "dp", "pp", "ep", "other"):
            found = [result[key][kind] / result["ranks"] for key in ("bytes", "predicted_bytes")]
            assert found == pytest.approx(figures.get(kind, (0, 0)), rel=1e-12), kind
        for kind, pair in figures.items():
            assert tuple(round(size / 1e9, 2) for size in pair) == gigabytes[kind]

    return run


def test_gpt_13b(check):
    hidden, blocks = 5120, 2 * 40
    a = 2048 * hidden * 2
    # The layers' matrices, two embeddings and the positions. AICB leaves out the 81 norms.
    weights = 40 * 12 * hidden**2 // 8 + 2 * 32000 * hidden // 8 + 2048 * hidden
    assert 4 * weights == 6_497_239_040  # the file's reduce-scatter
    activations = (4 * blocks + 2 * 2) * a
    whole_weights = (1 + 2) * 2 * weights + 2 * (32000 * hidden * 2)
    small = 16384 + 2 * (3 * 8192 + 4 * 4)
    figures = {
        "tp": ((activations + whole_weights + small) * 7 / 8, (5 * blocks + 2 + 3) * a * 7 / 8),
        "dp": (4 * weights * 15 / 16, (4 + 2) * (weights + 81 * hidden) * 15 / 16),
    }
    flags = "--gpus 128 --global-batch 16 --recompute none --zero 1"
    gigabytes = {"tp": (15.05, 7.43), "dp": (6.09, 9.14)}
    check("gpt13b-tp8-sp.txt", "gpt-13b.toml", flags, figures, gigabytes)


def test_simai_moe(check):
    hidden, m, layers, top_k = 6144, 24, 8, 4
    a = 4096 * hidden * 2
    expert_tp, tp_all_to_all, routing = 4 * top_k * a, 4 * a / 2, 2 * 1_572_864
    written_tp = m * layers * (3 * a + expert_tp + tp_all_to_all + routing)
    written_tp += m * (2 + 1) * a + 2 * a + 2 * (3 * 16384 + 4 * 4)  # the ends, on every stage
    predicted_tp = m * layers * (5 * a + expert_tp) + m * (2 + 3) * a / 12
    experts = 6 * layers * (192 // 16) * (2 * hidden * 16384 // 2) * 23 / 24
    attention, embedding = layers * 4 * hidden**2 // 2, 50432 * hidden // 2
    written_dense = attention + 5 * embedding + (4096 + 2 * layers) * hidden
    assert 2 * written_dense == 2_807_758_848  # the file's all-gather
    predicted_dense = attention + layers * (2 + 192) * hidden  # with norms and routers
    predicted_dense += (2 * embedding + (4096 + 1) * hidden) / 12
    all_to_all, sends = 4 * m * layers * a / 2 * top_k * 15 / 16, 2 * m * 11 / 12
    figures = {
        "tp": (written_tp / 2, predicted_tp / 2),
        "dp": tuple(experts + 6 * dense * 383 / 384 for dense in (written_dense, predicted_dense)),
        "pp": (sends * a, sends * a / 2),
        "ep": (all_to_all, all_to_all),
    }
    flags = "--vpp 1 --global-batch 9216 --recompute none --zero 1"
    gigabytes = {
        "tp": (103.63, 101.72),
        "dp": (63.97, 59.40),
        "pp": (2.21, 1.11),
        "ep": (72.48, 72.48),
    }
    check("moe-9216gpu.txt.gz", "simai-moe.toml", flags, figures, gigabytes)


def test_llama_65b(check):
    hidden, m = 8192, 8
    a = 2048 * hidden * 2
    all_reduces, broadcasts = m * (2 * 2 * 80 + 2), m * (40 + 17408)
    layer = (4 * hidden**2 + 3 * hidden * 22016) / 2 + 2 * hidden
    weights = 10 * layer + (2 * 32000 * hidden / 2 + hidden) / 8
    sends = 2 * m * 7 / 8
    figures = {
        "tp": ((2 * all_reduces * a + broadcasts) / 2, m * (5 * 2 * 10 + (2 + 3) / 8) * a / 2),
        "dp": (0, (4 + 2) * weights * 7 / 8),
        "pp": (sends * a, sends * a / 2),
    }
    flags = "--vpp 1 --global-batch 64 --recompute none --zero 1"
    gigabytes = {"tp": (86.44, 13.51), "dp": (0, 21.42), "pp": (0.47, 0.23)}
    check("llama65b-tp2-pp8.csv.gz", "llama-65b.toml", flags, figures, gigabytes)


@pytest.fixture
def dumps(shared):
    folder = shared / "data/comm-traces/flight-recorder/megatron-moe-16rank"
    return sample_files(flight_recorder.FORMAT, folder)


@pytest.fixture
def megatron_calls():
    """The formulas' calls for one micro batch of each stage."""
    degrees = Parallelism(tp=4, pp=2, dp=2, ep=8, vpp=8)
    job = Job(load_model(MODELS / "megatron-moe.toml"), degrees, seq_len=8192, global_batch=64)
    return [
        [call._replace(times=call.times / job.micro_batches) for call in stage_calls(job, stage)]
        for stage in job.stages
    ]


def test_megatron_call_sizes(dumps, megatron_calls):
    recordings = read_files(flight_recorder.FORMAT, dumps)
    large = [call for each in recordings for call in each.calls if call.bytes > 2**20]
    seen = {op: {call.bytes for call in large if call.operation == op} for op, *_ in large}
    predicted = {call.operation: call.bytes for call in megatron_calls[0] if call.kind != "dp"}
    a = 8192 * 5120 * 2
    assert predicted == {"all_gather": a, "reduce_scatter": a, "send": a / 4, "all_to_all": a / 4}
    assert (seen["send"], seen["reduce_scatter"]) == ({a / 4}, {a})
    assert {4 * size for size in seen["all_gather"]} == {a, a / 2}  # 16 bits, and 8
    # Every rank dispatches its 2,048 tokens, and returns as many as its experts were sent.
    assert {size / (5120 * 2) for size in seen["all_to_all"]} == {
        2048,
        1951,
        2037,
        2054,
        2076,
        2116,
    }


def test_megatron_call_counts(dumps, megatron_calls):
    def last_number(rank, description):
        entries = plain_pickle.load(dumps[f"_dump_{rank}"], "")["entries"]
        return max(e["collective_seq_id"] for e in entries if e["process_group"][1] == description)

    def predicted(stage, kind):
        return sum(call.times for call in megatron_calls[stage] if call.kind == kind)

    # Token counts are gathered once in each forward pass of a layer, and a stage has 8 layers.
    micro_batches = last_number(0, "EXPERT_TENSOR_AND_MODEL_PARALLEL_GROUP") / 8
    assert [predicted(0, "tp"), predicted(1, "tp"), predicted(1, "ep")] == [82, 83, 32]
    regathers, broadcasts, loss, probabilities = 8, 2 * 8, 3, 2 * 8
    for rank, description, explained in (
        (0, "TENSOR_MODEL_PARALLEL_GROUP", 82 - regathers + broadcasts),
        (8, "TENSOR_MODEL_PARALLEL_GROUP", 83 - regathers + broadcasts + loss),
        (8, "EXPERT_MODEL_PARALLEL_GROUP", 32 + probabilities),
    ):
        assert last_number(rank, description) / micro_batches == pytest.approx(explained, abs=0.1)
