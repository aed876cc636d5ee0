import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import traces
from placer.errors import InputError
from placer.tracing.input.reading import read_recordings
from placer.tracing.readers.pytorch import calls
from placer.tracing.readers.pytorch.kineto import FORMAT
from placer.tracing.records import RecordedCall, RecordedGroup
from tests.tracing.readers import torch_traces

BACKWARD = "autograd::engine::evaluate_function: MmBackward0"


def event(name, ts, dur=1, cat="cpu_op", tid=1, args=None):
    return {"ph": "X", "cat": cat, "name": name, "tid": tid, "ts": ts, "dur": dur} | {
        "args": args or {}
    }


def annotation(name, ts, *elements, dur=1, tid=1):
    args = {"Input Dims": [[n] for n in elements], "Input type": ["float"] * len(elements)}
    return event(name, ts, dur, "user_annotation", tid, args if elements else None)


def request(name, ts, *arguments):
    """An int is a tensor's elements, a list is a list of tensors, and text is a plain value."""
    kinds = {int: "float", list: "TensorList", str: "Scalar"}
    shapes = [[a] if type(a) is int else [[n] for n in a] * (type(a) is list) for a in arguments]
    args = {
        "Input Dims": [[] if type(a) is str else s for a, s in zip(arguments, shapes, strict=True)],
        "Input type": [kinds[type(a)] for a in arguments],
        "Concrete Inputs": [a if type(a) is str else "" for a in arguments],
    }
    return event(f"c10d::{name}", ts, 8, args=args)


def nccl(word, ts, elements=10, group="0", ranks="[0, 1, 2, 3]", size=4, more=()):
    """All five events that one call leaves."""
    args = {
        "Collective name": word,
        "In msg nelems": elements,
        "dtype": "Float",
        "Group size": size,
        "Process Group Name": group,
        "Process Group Ranks": ranks,
        "In split size": "[]",
    } | dict(more)
    return [
        event(f"c10d::{word}_", ts, 8),
        event("record_param_comms", ts + 1, 6, args=args),
        annotation(f"nccl:{word}", ts + 2, elements, dur=500),
        annotation(f"nccl:{word}", ts + 20, elements) | {"cat": "gpu_user_annotation"},
        event("ncclDevKernel_Generic", ts + 20, 5, "kernel", 7, args),
    ]


def step(number, ts, dur=100):
    return event(f"ProfilerStep#{number}", ts, dur, "user_annotation")


def kernel(name, launched, ts, dur, launch="cudaLaunchKernel"):
    link = {"correlation": launched + 1000}
    return [
        event(launch, launched, 1, "cuda_runtime", 1, link),
        event(name, ts, dur, "kernel", 7, link),
    ]


def trace(events, configs=(), world=1024):
    job = {"rank": 0, "world_size": world, "pg_config": list(configs)}
    return {"distributedInfo": job, "traceEvents": events}


def read(events, configs=()):
    return torch_traces.read(FORMAT, trace(events, configs))


def cut(values):
    return f"[{', '.join(map(str, values[:29]))}, ..., {values[-1]}]"


def test_public_samples(shared):
    seen = 0
    for name, data, expected in torch_traces.samples(shared, "kineto/"):
        assert FORMAT.recognises(data[:65536])
        recording = torch_traces.read(FORMAT, data, name)
        torch_traces.check_sample(recording, expected)
        assert (recording.rank, recording.world) == (expected["rank"], expected["world_size"])
        seen += 1
    assert seen == 1 + 1 + 8 + 1 + 1 + 4


def test_each_call_counts_once_in_time_order_on_its_own_group():
    config = {"pg_name": "tp", "pg_desc": "TENSOR_MODEL_PARALLEL_GROUP", "ranks": [0, 1]}
    dp = {"dtype": "BFloat16", "Process Group Description": "DATA_PARALLEL_GROUP"}
    events = nccl("allreduce", 300, 7, "dp", "[0, 2]", 2, dp) + nccl("wait", 50, 0)[1:2]
    recording = read(events + nccl("_allgather_base", 100, 5, "tp", "[0, 1]", 2), [config])
    assert recording.calls == [
        RecordedCall("all_gather", 5 * 4, "tp"),
        RecordedCall("all_reduce", 7 * 2, "dp"),
    ]
    assert recording.groups == {
        "tp": RecordedGroup((0, 1), "TENSOR_MODEL_PARALLEL_GROUP"),
        "dp": RecordedGroup((0, 2), "DATA_PARALLEL_GROUP"),
    }
    assert not recording.skipped
    assert pickle.loads(pickle.dumps(recording)).calls == recording.calls


def test_peers_and_roots_become_global_ranks():
    ranks = "[0, 8, 16, 24]"
    events = nccl("send", 0, ranks=ranks, more={"Rank": 1, "Dst Rank": 8})
    events += nccl("recv", 100, ranks=ranks, more={"Rank": 3})
    events += nccl("broadcast", 200, ranks=ranks, more={"Rank": 2})
    events += nccl("send", 300, group="unlisted", ranks="", more={"Rank": 2})
    events += [annotation("nccl:recv 0<-3", 400, 10), annotation("nccl:coalesced", 500)]
    peers = [(call.peer, call.peer_index) for call in read(events).calls]
    assert peers == [(8, None), (24, None), (16, None), (None, 2), (None, 3)]


EVERY_8TH = list(range(0, 512, 8))
START, STRIDE = {"Global rank start": 0}, {"Global rank stride": 8}


@pytest.mark.parametrize(
    ("printed", "more", "members", "noted"),
    [
        (cut(EVERY_8TH), START | STRIDE, tuple(EVERY_8TH), False),
        (str(EVERY_8TH[:30])[:-1] + ", ...]", START | STRIDE, tuple(EVERY_8TH), False),
        (cut(EVERY_8TH), {}, tuple(EVERY_8TH), True),
        (cut(EVERY_8TH), START, None, False),
        (cut([*EVERY_8TH[:-1], 999]), START | STRIDE, None, False),
    ],
)
def test_abbreviated_ranks(printed, more, members, noted):
    recording = read(nccl("allreduce", 0, ranks=printed, size=64, more=more))
    assert recording.groups == {"0": RecordedGroup(members, size=None if members else 64)}
    assert bool(recording.notes) == noted


def test_the_list_of_groups_completes_an_irregular_one():
    ranks = [*range(39), 700]
    events = nccl("allreduce", 0, ranks=cut(ranks), size=40)
    for written in (ranks, str(ranks)):
        recording = read(events, [{"pg_name": "0", "pg_size": 40, "ranks": written}])
        assert recording.groups["0"].members == tuple(ranks)


def test_an_on_demand_trace_takes_its_rank_from_a_call_without_a_root():
    config = {"pg_name": "0", "pg_size": 4, "ranks": "[0, 1, 2, 3]"}
    events = nccl("broadcast", 0, more={"Rank": 0}) + nccl("allreduce", 100, more={"Rank": 3})
    assert read(events, [config]).rank == 3


def test_a_bare_array_takes_only_a_named_rank_from_its_name():
    assert torch_traces.read(FORMAT, [step(1, 0)], "run/rank12.json").rank == 12
    assert torch_traces.read(FORMAT, [step(1, 0)], "host_4037.pt.trace.json").rank is None


def test_splits_count_rows_and_a_cut_list_is_even():
    # 10 rows of 6 floats, so 24 bytes a row.
    uneven = read(nccl("all_to_allv", 0, 60, more={"In split size": "[1, 0, 4, 5]"}))
    assert (uneven.calls[0].splits, uneven.notes) == ((24, 0, 96, 120), [])
    lost = read(nccl("all_to_allv", 0, 780, "0", "", 40, {"In split size": cut(range(40))}))
    assert lost.calls == [RecordedCall("all_to_all", 3120, "0")]
    assert "taken as even" in lost.notes[0]


def test_coalesced_calls_survive_beside_records():
    events = nccl("allreduce", 0)
    events += [request("allgather_into_tensor_coalesced_", 100, [8, 12], [2, 3])]
    events += [annotation("nccl:all_gather_into_tensor_coalesced", 102, 2, 3)]
    assert read(events).calls[1:] == [RecordedCall("all_gather", (2 + 3) * 4, group_size=20 // 5)]


def test_what_runs_inside_a_call_or_barrier_is_not_another_call():
    events = nccl("all_gather", 0)[:2] + [annotation("nccl:_broadcast_oop", t, 10) for t in (2, 4)]
    events += [event("c10d::barrier", 100, 50), *nccl("allreduce", 101, 1)[1:]]
    events += [annotation("nccl:all_reduce_barrier", 200, 1)]
    assert read(events).calls == [RecordedCall("all_gather", 40, "0")]


def test_gloo_annotations_meet_their_requests_across_threads():
    events = [
        request("alltoall_base_", 0, 24, 36, "", "[2, 2, 2]", "[2, 2, 5]"),
        request("_reduce_scatter_base_", 10, 19, 57),
        request("allreduce_", 20, [60]),
        request("send", 30, [17], "", "2", "0"),
        annotation("gloo:send", 31, 17),
        annotation("gloo:all_reduce", 32, 60, tid=2),
        annotation("gloo:all_reduce", 33, 57, tid=3),
        annotation("gloo:all_to_all", 34, 36, tid=4),
    ]
    assert read(events).calls == [
        RecordedCall("all_to_all", 144, splits=(32, 32, 80), group_size=3),
        RecordedCall("all_reduce", 228, group_size=57 // 19),
        RecordedCall("all_reduce", 240),
        RecordedCall("send", 68, peer_index=2),
    ]


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        ([event("c10d::allreduce_", 0), annotation("gloo:all_reduce", 5)], "record_shapes=True"),
        (nccl("allreduce", 0, more={"dtype": "Octonion"}), "element type"),
        (nccl("shuffle", 0), "'shuffle' is not a known operation"),
        ([annotation("gloo:shuffle", 0, 60)], "'shuffle' is not a known operation"),
        ([request("allreduce_", 0, [60])], "no event from the backend"),
        (nccl("allreduce", 0)[-1:], "profile CPU activity"),
        (kernel("ncclDevKernel_AllReduce", 0, 9, 1, "cudaGraphLaunch"), "CUDA graph"),
    ],
)
def test_an_unreadable_call_is_counted_with_its_reason(events, reason):
    recording = read(events)
    ((text, count),) = recording.skipped.items()
    assert (recording.calls, count) == ([], 1)
    assert reason in text


def test_steps_leave_out_stubs_and_gpu_copies():
    events = [step(0, 0), step(1, 100), step(2, 200), step(3, 300, 5000)]
    events += [step(9, 150) | {"cat": "gpu_user_annotation"}]
    for ts in (-50, 110, 130, 150, 210, 230, 250, 310):
        events += nccl("allreduce", ts)
    recording = read(events)
    assert (recording.steps, recording.step_calls) == (2, range(1, 7))
    assert (recording.compute_seconds, recording.wall_seconds) == (None, pytest.approx(200e-6))
    assert "only part of a step" in recording.notes[0]


def test_without_step_marks_optimizers_mark_the_steps():
    events = []
    for start in (0, 100, 200):
        events += [event(BACKWARD, start), *nccl("allreduce", start + 10)]
        events += [event("Optimizer.step#Adam.step", start + at) for at in (50, 80)]
        events += nccl("_allgather_base", start + 60)
    recording = read(events)
    assert (recording.steps, recording.step_calls) == (2, range(1, 5))
    assert "optimizer step" in recording.notes[0]
    assert read([e for e in events if e["name"] != BACKWARD]).steps is None


def test_kernels_count_for_the_step_that_launched_them():
    events = [step(1, 100), *kernel("earlier", 50, 110, 40), *kernel("later", 210, 400, 40)]
    events += kernel("gemm", 110, 150, 30) + kernel("overlaps", 120, 170, 20)
    events += kernel("ncclDevKernel_SendRecv", 130, 190, 60) + kernel("lags", 190, 260, 30)
    events += kernel("deep_ep::intranode::dispatch", 140, 200, 9)
    recording = read(events)
    assert recording.compute_seconds == pytest.approx((190 - 150 + 30) * 1e-6)
    assert recording.wall_seconds == pytest.approx((290 - 150) * 1e-6)
    assert "DeepEP" in recording.notes[0]


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 20)), min_size=1, max_size=8))
def test_compute_time_is_the_union_of_kernels(spans):
    busy = {tick for start, length in spans for tick in range(start, start + length)}
    recording = read([event("gemm", start, length, "kernel") for start, length in spans])
    assert recording.compute_seconds == pytest.approx(len(busy) * 1e-6)


EVERYTHING = trace(
    [
        step(1, 0, 900),
        *nccl("all_to_allv", 10, 60, more={"In split size": "[1, 0, 4, 5]", "Rank": 0})[:3],
        *nccl("send", 100, 5, "1", cut(EVERY_8TH), 64, START | STRIDE | {"Rank": 1})[:3],
        request("alltoall_base_", 200, 24, 36, "", "[2, 2, 2]", "[2, 2, 5]"),
        annotation("gloo:all_to_all", 234, 36, tid=4),
        *kernel("gemm", 300, 310, 5),
    ],
    [{"pg_name": "0", "pg_desc": "x", "pg_size": 4, "ranks": [0, 1, 2, 3]}],
)


@given(st.randoms(use_true_random=True), st.sampled_from([None, 2]), st.integers(50, 3000))
def test_order_and_white_space_change_nothing(rng, indent, most):
    def shuffled(items):
        return rng.sample(list(items), len(items))

    events = [dict(shuffled(e.items())) for e in shuffled(EVERYTHING["traceEvents"])]
    data = json.dumps(dict(shuffled((EVERYTHING | {"traceEvents": events}).items())), indent=indent)
    assert FORMAT.recognises(data.encode())
    assert FORMAT.read(torch_traces.Pipe(data.encode(), most), "t").calls == [
        RecordedCall("all_to_all", 240, "0", splits=(24, 0, 96, 120)),
        RecordedCall("send", 20, "1", peer=8),
        RecordedCall("all_to_all", 144, splits=(32, 32, 80), group_size=3),
    ]


@pytest.mark.parametrize("head", [b"", b"[1]", b'{"entries": []}', b'x "traceEvents": []', b"\xff"])
def test_other_files_are_not_recognised(head):
    assert not FORMAT.recognises(head)


@pytest.mark.parametrize(
    ("document", "fault"),
    [
        (trace([event("x", "soon")]), r"expected `float`, got `str` - at `\$.ts`"),
        (trace(nccl("allreduce", 0, ranks=" " * 2**21)), "arguments are over"),
        (trace(nccl("allreduce", 0, -5)), "In msg nelems"),
        (trace(nccl("allreduce", 0, ranks="[0, 1]")), "do not fit"),
        (trace(nccl("allreduce", 0), world=2), "do not fit"),
        (trace(nccl("allreduce", 0, ranks="", size=10**12, more=START | STRIDE)), "group's size"),
    ],
)
def test_impossible_values_are_refused(document, fault):
    with pytest.raises(InputError, match=rf"trace\.json is damaged .*{fault}"):
        torch_traces.read(FORMAT, document)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_trace_reads_in_each_of_the_json_encodings(tmp_path, encoding):
    text = json.dumps({"traceEvents": nccl("allreduce", 10, group="é")}, ensure_ascii=False)
    (tmp_path / "trace.json").write_text(text, encoding)
    (recording,) = read_recordings([tmp_path]).by_format[FORMAT.name]
    assert [(call.operation, call.group) for call in recording.calls] == [("all_reduce", "é")]


def test_too_many_events_are_refused(monkeypatch):
    monkeypatch.setattr(calls, "MAX_TRACE_EVENTS", 2)
    with pytest.raises(InputError, match="record fewer steps"):
        read(nccl("allreduce", 0))


def test_fuzzing_finds_only_input_errors():
    assert 300 < torch_traces.fuzz(FORMAT, EVERYTHING, 1000) < 1000


def test_the_benchmark_trace_holds_what_it_says(tmp_path):
    expected = traces.write_trace(tmp_path / "t.json", 1, one_line=False)
    recording = torch_traces.read(FORMAT, (tmp_path / "t.json").read_bytes())
    for operation, totals in expected.items():
        sizes = [call.bytes for call in recording.calls if call.operation == operation]
        assert [len(sizes), sum(sizes)] == totals
    kernels = len(traces.STEP) * traces.KERNELS_PER_CALL
    assert recording.compute_seconds == pytest.approx(kernels * 80e-6)
