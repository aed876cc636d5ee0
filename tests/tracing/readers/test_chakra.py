import json
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer.errors import InputError
from placer.tracing.readers.chakra import FORMAT
from placer.tracing.records import RecordedCall, RecordedGroup
from tests.tracing.readers.reader_checks import (
    count_refusals,
    expected,
    mutations,
    read_files,
    sample_files,
    totals,
)

METADATA, COMPUTE, SEND, RECV, COLLECTIVE = 1, 4, 5, 6, 7


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, value):
    """Protobuf's wire format, written without the library that the reader uses."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def attribute(name, value):
    """A value may be (field number, value), or None for an attribute without one."""
    number, value = value if isinstance(value, tuple) else (None, value)
    number = number or {bool: 27, int: 9, str: 29}.get(type(value))
    return field(1, name) + (b"" if value is None else field(number, value))


def node(kind, extra=b"", **attributes):
    listed = b"".join(field(10, attribute(*item)) for item in attributes.items())
    return field(3, kind) + extra + listed


def trace(*nodes, schema="1.0.2-chakra.0.0.4"):
    messages = (field(2, attribute("schema", schema)), *nodes)
    return b"".join(varint(len(message)) + message for message in messages)


def group_node(groups):
    inputs = field(8, field(1, str([json.dumps(groups)])))
    return node(METADATA, field(2, "## process_group:init ##") + inputs)


def read(*nodes, **options):
    (recording,) = read_files(FORMAT, {"job.1.et": trace(*nodes, **options)})
    return recording


NODES = (
    group_node(
        [
            {"pg_name": "0", "pg_desc": "default_pg", "ranks": [], "group_size": 4},
            {"pg_name": "7", "pg_desc": "mesh_dp", "ranks": [1, 3], "group_size": 2},
        ]
    ),
    node(COLLECTIVE, is_cpu_op=True, comm_type=0, comm_size=64),
    node(COLLECTIVE, is_cpu_op=False, comm_type=0, comm_size=64, pg_name="7", stream=None),
    node(COLLECTIVE, comm_type=2, comm_size=32, pg_name="0"),
    node(COLLECTIVE, comm_type=9),
    node(SEND, comm_type=5, comm_size=16, comm_dst=0),
    node(RECV, comm_type=6, comm_size=8, comm_src=2),
    node(COMPUTE, field(7, 1500), is_cpu_op=False),
    node(COMPUTE, field(7, 500)),
    node(COMPUTE, field(7, 9000), is_cpu_op=True),
)


def test_each_call_counts_once_with_its_group():
    assert FORMAT.recognises(trace(*NODES))
    recording = read(*NODES)
    assert (recording.rank, recording.world) == (1, 4)
    assert recording.calls == [
        RecordedCall("all_reduce", 64, "7"),
        RecordedCall("all_gather", 32, "0"),
        RecordedCall("send", 16, peer=0),
        RecordedCall("recv", 8, peer=2),
    ]
    assert recording.groups == {
        "0": RecordedGroup((0, 1, 2, 3), "default_pg"),
        "7": RecordedGroup((1, 3), "mesh_dp"),
    }
    assert recording.compute_seconds == (1500 + 500) / 1e6
    assert (recording.skipped, recording.notes, recording.counts_elements) == ({}, [], False)


@given(st.integers(0, 2**31 - 1), st.sampled_from([7, 9, 11, 13, 15, 17]))
def test_sizes_come_in_any_integer_type(size, number):
    written = 2 * size if number >= 15 else size  # zigzag
    (call,) = read(node(COLLECTIVE, comm_type=7, comm_size=(number, written))).calls
    assert (call.operation, call.bytes) == ("reduce_scatter", size)


def test_calls_that_cannot_be_read_are_counted():
    recording = read(
        node(SEND, comm_size=16),
        node(RECV, comm_size=16, comm_src=None),
        node(COLLECTIVE, comm_type=0),
        node(COLLECTIVE, comm_size=16),
    )
    assert recording.calls == []
    assert recording.skipped == {
        "their peer is not recorded": 2,
        "their size is not recorded": 1,
        "their operation is missing or unknown": 1,
    }


def test_symbolic_tensor_graph_counts_elements():
    recording = read(NODES[3], schema="symbolic_tensor_network")
    assert (recording.counts_elements, recording.calls[0].bytes, recording.steps) == (True, 32, 1)


def test_without_groups_the_files_give_the_world():
    data = trace(node(COLLECTIVE, comm_type=0, comm_size=64))
    first, last = read_files(FORMAT, {"rank8/job.0.et": data, "rank8/job.2.et": data})
    assert (first.rank, last.rank, first.world) == (0, 2, 3)
    assert first.groups[first.calls[0].group].members == (0, 1, 2)
    assert any("last files are missing" in note for note in first.notes)
    (alone,) = read_files(FORMAT, {"job.0.et": data})
    assert alone.world is None


SIDE = b'{"1": [0, 1], "2": [2, 3]}'
IN_GROUP_1 = trace(node(COLLECTIVE, comm_type=0, comm_size=64, pg_name="1"))


def test_a_side_file_gives_groups_and_world():
    assert all(FORMAT.recognises(SIDE[:length]) for length in range(8, len(SIDE) + 1))
    (recording,) = read_files(FORMAT, {"job.json": SIDE, "job.0.et": IN_GROUP_1})
    assert (recording.world, recording.groups, recording.notes) == (
        4,
        {"1": RecordedGroup((0, 1))},
        [],
    )


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.json": SIDE}, "a.json only lists groups"),
        ({"a.json": SIDE, "job.2.et": IN_GROUP_1}, "is rank 2 and uses group '1'"),
        ({"a.json": SIDE, "b.json": b'{"1": [0, 2]}', "j.0.et": IN_GROUP_1}, "different ranks"),
        ({"a.json": b'{"1": [0, 0]}'}, "group '1' must list different ranks"),
        ({"job.9999999.et": IN_GROUP_1}, "past the limit"),
        ({"job.0.et": IN_GROUP_1[:-1]}, "truncated, as it ends inside message 2"),
        ({"job.0.et": IN_GROUP_1 + b"\x80"}, "truncated, as it ends inside message 3"),
        ({"job.0.et": IN_GROUP_1 + bytes(99)}, "damaged at message 3"),
        ({"job.0.et": IN_GROUP_1 + varint(2**34)}, "damaged at message 3"),
        ({"job.0.et": trace(node(SEND, comm_size=-1, comm_dst=1))}, "impossible size"),
    ],
)
def test_refusals(files, words):
    with pytest.raises(InputError, match=words):
        read_files(FORMAT, files)


def test_other_files_are_not_claimed():
    for data in (b"", b"{}", b'{"ranks": [0, 1], "name": "x"}', b'{"a": [[1]]}', b"#\n 1.0 GB"):
        assert not FORMAT.recognises(data)


def test_damage_gives_only_messages():
    assert count_refusals(FORMAT, "job.1.et", mutations(trace(*NODES), 1000)) > 500
    assert count_refusals(FORMAT, "a.json", mutations(SIDE, 300), {"j.0.et": IN_GROUP_1}) > 150
    values = [None, True, -1, 2**40, "", "x", (30, b"\n\x01x"), (29, b"\xff")]
    sound = {"comm_type": 0, "comm_size": 8, "comm_dst": 0, "comm_src": 0, "pg_name": "1"}
    nodes = [
        node(kind, **sound | {key: value})
        for kind in (SEND, RECV, COLLECTIVE)
        for key in sound
        for value in values
    ]
    nodes += [
        group_node([{"pg_name": "0", key: value}])
        for key in ("pg_name", "pg_desc", "ranks", "group_size")
        for value in (None, -1, 2**40, "x", [[1]], [1, 1])
    ]
    assert count_refusals(FORMAT, "job.1.et", map(trace, nodes)) > 30


def as_expected(call):
    if call.peer is not None:
        return f"{call.operation} {'to' if call.operation == 'send' else 'from'} {call.peer}"
    return f"{call.group}|{call.operation.upper()}".removeprefix("all|")


@pytest.mark.parametrize(
    ("sample", "world"),
    [
        ("ring-allreduce-8/", 8),
        ("all-to-all-4/", 4),
        ("all-reduce-4/", 4),
        ("stg-dp2-tp2-pp2/", 8),
        ("resnet-converted.tar.gz", None),
    ],
)
def test_samples(shared, sample, world):
    path = shared / "data/comm-traces/chakra" / sample
    if path.is_dir():
        files = sample_files(FORMAT, path)
    else:
        with tarfile.open(path) as archive:
            files = {each.name.split("/")[-1]: archive.extractfile(each).read() for each in archive}
    answers = expected(shared, f"chakra/{sample}")
    recordings = read_files(FORMAT, files)
    assert {each.source for each in recordings} == {name for name in answers if ".et" in name}
    for recording in recordings:
        found = totals((as_expected(call), 1, call.bytes) for call in recording.calls)
        assert found == answers[recording.source]["ops"]
        assert recording.source.endswith(f".{recording.rank}.et")
        assert (recording.world, recording.skipped) == (world, {})
        assert recording.counts_elements == sample.startswith("stg")
    if sample.startswith("stg"):
        assert recordings[6].groups == {"4": RecordedGroup((6, 7)), "7": RecordedGroup((4, 6))}
