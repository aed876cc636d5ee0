import json

import pytest

from placer.errors import InputError
from placer.tracing.readers.pytorch import kineto
from placer.tracing.readers.pytorch.execution_trace import FORMAT
from placer.tracing.records import RecordedCall, RecordedGroup
from tests.tracing.readers import torch_traces

CONFIGS = [
    {"pg_name": "0", "pg_desc": "default_pg", "ranks": [], "group_size": 4},
    {"pg_name": "7", "pg_desc": "PIPELINE_MODEL_PARALLEL_GROUP", "ranks": [1, 3], "group_size": 2},
]


def tensor(elements, width=4):
    return [900, 901, 0, elements, width, "cuda:0"]


def node(id, title, parent=1, values=(), **attributes):
    attrs = [{"name": name, "value": value} for name, value in ({"tid": 1} | attributes).items()]
    inputs = {"values": list(values)}
    return {"id": id, "name": title, "ctrl_deps": parent, "inputs": inputs, "attrs": attrs}


def nccl(id, word, elements, group="0", index=1, splits=(), **attributes):
    """Innermost first, as nodes are written when they end."""
    values = [[tensor(elements)], 33, [group, ""], index, word, list(splits), [], -1, -1, -1]
    return [
        node(id + 2, f"nccl:{word}", id + 1, [tensor(elements)]),
        node(id + 1, "record_param_comms", id, values, **attributes),
        node(id, f"c10d::{word}_"),
    ]


def trace(nodes, configs=CONFIGS):
    groups = node(2, "## process_group:init ##", values=[json.dumps(configs)])
    return {"schema": "1.1.1-chakra.0.0.4", "nodes": [groups, *nodes], "finish_ts": 9}


def read(nodes, name="trace.json", configs=CONFIGS):
    return torch_traces.read(FORMAT, trace(nodes, configs), name)


def test_public_samples(shared):
    seen = 0
    for name, data, expected in torch_traces.samples(shared, "pytorch-et/"):
        assert FORMAT.recognises(data[:65536])
        assert not kineto.FORMAT.recognises(data[:65536])
        recording = torch_traces.read(FORMAT, data, name)
        torch_traces.check_sample(recording, expected)
        if to_peers := expected.get("all_to_allv_bytes_to_peer"):
            # The 192-byte call is the plain all_to_all.
            calls = [c for c in recording.calls if c.operation == "all_to_all" and c.bytes != 192]
            rows = [call.splits or [call.bytes // 8] * 8 for call in calls]
            assert [sum(column) for column in zip(*rows, strict=True)] == to_peers
        if name.endswith(".json"):
            assert recording.rank == int(name[-6])
        seen += 1
    assert seen == 1 + 8 + 4


def test_groups_peers_and_world():
    recording = read(nccl(20, "send", 5, "7", index=1) + nccl(10, "allreduce", 6))
    assert recording.calls == [
        RecordedCall("all_reduce", 24, "0"),
        RecordedCall("send", 20, "7", peer=3),
    ]
    assert recording.groups == {
        "0": RecordedGroup((0, 1, 2, 3), "default_pg"),
        "7": RecordedGroup((1, 3), "PIPELINE_MODEL_PARALLEL_GROUP"),
    }
    assert (recording.world, recording.compute_seconds, recording.skipped) == (4, None, {})


def test_the_rank_comes_from_a_record_or_else_from_a_name_that_fits():
    assert read(nccl(10, "allreduce", 6, "7", index=1), "et-1.json").rank == 3
    rooted = nccl(10, "broadcast", 6, index=0)
    assert [read(rooted, f"et-{n}.json").rank for n in (3, 2, 4037)] == [3, None, None]


def test_named_attributes_win_over_positions():
    named = {"collective_name": "allreduce", "in_msg_nelems": 9, "dtype": "Half", "pg_name": "7"}
    assert read(nccl(10, "allreduce", 6, **named)).calls == [RecordedCall("all_reduce", 18, "7")]


def test_a_cut_list_of_splits_is_whole_among_the_inputs():
    configs = [{"pg_name": "0", "ranks": [], "group_size": 40}]
    nodes = nccl(10, "all_to_allv", 780, splits=range(40), in_split_size="[0, 1, ..., 39]")
    recording = read(nodes, configs=configs)
    assert recording.calls[0].splits == tuple(range(0, 160, 4))
    assert not recording.notes


def test_the_oldest_schema():
    values = [tensor(12), 147, 94594108284448, 0, "all_to_allv", [1, 2], [1, 1]]
    nodes = [
        {"name": "nccl:all_to_all", "id": 6, "parent": 5, "tid": 1, "inputs": values[:1]},
        {"name": "record_param_comms", "id": 5, "parent": 4, "tid": 1, "inputs": values},
        {"name": "record_param_comms", "id": 7, "tid": 1, "inputs": [147, 0, 0, "wait", [], []]},
    ]
    recording = torch_traces.read(FORMAT, {"schema": "1.0.1", "nodes": nodes})
    assert recording.calls == [RecordedCall("all_to_all", 48, splits=(16, 32), group_size=2)]


def test_a_coalesced_call_has_only_an_annotation():
    inputs, outputs = [tensor(8), tensor(6, 2)], [tensor(4), tensor(3, 2)]
    nodes = [
        *nccl(10, "allreduce", 6),
        node(21, "nccl:reduce_scatter_tensor_coalesced", 20, inputs),
        node(20, "c10d::reduce_scatter_tensor_coalesced_", 1, [outputs, inputs]),
    ]
    assert read(nodes).calls[1:] == [RecordedCall("reduce_scatter", 8 * 4 + 6 * 2, group_size=2)]


def test_gloo_annotations_have_parents_by_chance():
    nodes = [
        node(10, "c10d::broadcast_", 1, [[tensor(29)], "<Object>", 2, 0]),
        node(12, "gloo:broadcast", 11, [tensor(29)]),
        node(11, "c10d::barrier"),
    ]
    assert read(nodes).calls == [RecordedCall("broadcast", 116, peer_index=2)]


STEPS = [
    *nccl(11, "allreduce", 1),
    node(10, "ProfilerStep#4"),
    *nccl(21, "all_to_allv", 8, splits=[1, 1, 0, 2], pg_size=4, global_rank_start=0),
    node(20, "ProfilerStep#5"),
]


def test_a_step_that_never_ended_is_left_out():
    recording = read(STEPS + nccl(31, "allreduce", 3))
    assert (recording.steps, recording.step_calls, len(recording.calls)) == (2, range(2), 3)


def test_steps_in_a_file_sorted_by_id():
    recording = read(sorted([*STEPS, node(30, "ProfilerStep#6")], key=lambda node: node["id"]))
    assert (recording.steps, recording.step_calls) == (2, range(2))


def test_a_recorder_that_was_not_stopped_leaves_a_file_that_is_refused():
    data = json.dumps(trace(STEPS)).encode()
    with pytest.raises(InputError, match=r"trace\.json is cut short"):
        torch_traces.read(FORMAT, data[: data.rindex(b"]")])


def test_recognition():
    assert FORMAT.recognises(json.dumps(trace(STEPS), sort_keys=True).encode()[:300])
    assert not FORMAT.recognises(b'{"nodes": [{"name": "host1"}]}')


def test_fuzzing_finds_only_input_errors():
    gloo = [
        node(40, "c10d::alltoall_base_", 1, [tensor(6), tensor(9), "<Object>", [3, 3], [4, 5]]),
        node(41, "gloo:all_to_all", 40, [tensor(9)]),
    ]
    assert 300 < torch_traces.fuzz(FORMAT, trace(STEPS + gloo), 1000) < 1000
