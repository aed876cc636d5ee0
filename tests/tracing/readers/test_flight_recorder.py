import copy
import json
import os
import pickle
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placer.errors import InputError
from placer.tracing.input.reading import read_recordings
from placer.tracing.readers.pytorch import flight_recorder, plain_pickle
from placer.tracing.readers.pytorch.flight_recorder import FORMAT
from placer.tracing.records import RecordedCall, RecordedGroup
from tests.tracing.readers.reader_checks import (
    count_refusals,
    expected,
    mutations,
    read_files,
    sample_files,
    totals,
)

GROUPS = {
    "0": {"name": "0", "desc": "default_pg", "ranks": "[0, 1, 2, 3, 4, 5, 6, 7]"},
    "3": {"name": "3", "desc": "TENSOR_MODEL_PARALLEL_GROUP", "ranks": "[4, 5, 6, 7]"},
    "9": {"name": "9", "desc": "PIPELINE_MODEL_PARALLEL_GROUP", "ranks": "[1, 5]"},
}


def entry(name, group="3", inputs=((6, 10),), outputs=None, dtype="BFloat16", **fields):
    return {
        "profiling_name": name,
        "process_group": (group, "described"),
        "input_sizes": [list(shape) for shape in inputs],
        "input_dtypes": [dtype] * len(inputs),
        "output_sizes": [list(shape) for shape in outputs or inputs],
        "collective_seq_id": 1,
        "p2p_seq_id": 0,
        "retired": True,
    } | fields


def dump(*entries, groups=GROUPS):
    numbered = [{"record_id": at} | each for at, each in enumerate(entries)]
    return {"version": "2.10", "pg_config": groups, "entries": numbered}


def read(content, name="dump_5"):
    data = content if isinstance(content, bytes) else pickle.dumps(content, 2)
    (recording,) = read_files(FORMAT, {name: data})
    return recording


JOB = dump(
    entry("nccl:_all_gather_base", outputs=[(24, 10)]),
    entry("nccl:reduce_scatter_tensor_coalesced", inputs=[(8,), (4, 4)], dtype="Float"),
    entry("nccl:send 1->0", "9"),
    entry("nccl:recv 5<-1", "0"),
    entry("nccl:coalesced", "0", inputs=[]),
    entry("nccl:all_reduce_barrier", "0", inputs=[(1,)]),
    entry("nccl:all_reduce", inputs=[()], dtype="Long"),
)


@pytest.mark.parametrize("protocol", [*range(6), "json", "utf-16"])
def test_calls_have_input_bytes_and_global_peers(protocol):
    if isinstance(protocol, int):
        data = pickle.dumps(JOB, protocol)
    else:
        data = json.dumps(JOB).encode("utf-8" if protocol == "json" else protocol)
    assert FORMAT.recognises(data)
    recording = read(data)
    assert (recording.rank, recording.world) == (5, 8)
    assert recording.calls == [
        RecordedCall("all_gather", 6 * 10 * 2, "3"),
        RecordedCall("reduce_scatter", (8 + 4 * 4) * 4, "3"),
        RecordedCall("send", 120, "9", peer=1),  # place 0 of [1, 5]
        RecordedCall("recv", 120, "0", peer=1),
        RecordedCall("all_reduce", 8, "3"),  # a scalar
    ]
    assert not recording.skipped
    assert not recording.notes


def test_a_dump_without_entries_keeps_its_groups():
    recording = read({"version": "2.9", "pg_config": GROUPS})
    assert (recording.world, recording.calls) == (8, [])
    assert recording.groups["3"] == RecordedGroup((4, 5, 6, 7), "TENSOR_MODEL_PARALLEL_GROUP")


def test_groups_without_members_keep_what_the_calls_show():
    calls = entry("gloo:all_gather", outputs=[(3, 6, 10)]), entry("nccl:send 0->2")
    recording = read(dump(*calls, groups={"": {"name": "", "desc": "", "ranks": "[]"}}))
    assert recording.world is None
    assert recording.groups == {"3": RecordedGroup(None, "described", size=3)}
    assert recording.calls[1] == RecordedCall("send", 120, "3", peer_index=2)


def test_the_groups_correct_or_refuse_a_rank_in_the_file_name():
    assert read(JOB, "hang-2025.pickle").rank == 5  # the only rank in all three groups
    with pytest.raises(InputError, match="dump_2 is named as rank 2, which is not in all"):
        read(dump(groups={"3": GROUPS["3"]}), "dump_2")


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([entry("nccl:all_to_all")], "no all-to-all splits"),
        ([entry("nccl:broadcast")], "root"),
        ([entry("gloo:all_reduce")], "leaves out sends"),
        ([entry("nccl:all_reduce", record_id=at) for at in (7, 8)], "ring buffer wrapped"),
        ([entry("nccl:all_reduce", record_id=at) for at in (0, 8)], "had not finished"),
        ([entry("nccl:all_reduce", record_id=8, retired=False)], "had not finished"),
    ],
)
def test_what_a_dump_cannot_know_is_noted_once(entries, words):
    (note,) = read(dump(*entries)).notes
    assert words in note


def test_calls_that_cannot_be_read_are_counted():
    entries = (
        entry("nccl:all_reduce", dtype="Odd"),
        entry("nccl:send"),
        entry("nccl:shuffle"),
        entry("nccl:ALLGATHER_coalesced", inputs=[], collective_seq_id=2),
    )
    recording = read(dump(*entries))
    assert recording.calls == []
    assert list(recording.skipped.values()) == [1, 1, 1, 1]


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("in_a_dump", [False, True])
def test_a_pickle_that_names_a_class_is_refused_and_not_run(protocol, in_a_dump, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    data = pickle.dumps(JOB | {"more": MakesFolder()} if in_a_dump else MakesFolder(), protocol)
    assert FORMAT.recognises(data)
    with pytest.raises(InputError, match=r"dump_5 .* names the class or function '\w+\.mkdir'"):
        read(data)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\x02}r\xff\xff\xff\x7f.",  # a memo of 2**31 places
        b"\x80\x04\x8e" + struct.pack("<Q", 2**40) + b".",  # a terabyte of bytes
        b"\x80\x02}N" + b"\x85" * 100_000 + b"Ns.",  # a key nested too deeply to hash
        b"\x80\x02}N" + b"q\x00h\x00\x86" * 200 + b"Ns.",  # a key of 2**200 leaves
        b"\x80\x02]q\x00h\x00a.",  # a list inside itself
        b"\x80\x02\x82\x01.",  # a class from the extension registry
        b'{"entries":' + b"[" * 100_000,
    ],
    ids=["memo", "length", "depth", "doubling", "cycle", "extension", "json-depth"],
)
def test_bombs_are_refused(data):
    with pytest.raises(InputError, match="dump_5"):
        read(data)


@pytest.mark.parametrize(
    ("module", "limit", "words"),
    [
        (flight_recorder, "MAX_DUMP_NUMBERS", "expands to more than 100 values"),
        (flight_recorder, "MAX_DUMP_BYTES", "the limit for its format"),
        (plain_pickle, "MAX_PICKLE_STEPS", "more than 100 instructions"),
    ],
)
def test_limits(monkeypatch, module, limit, words):
    monkeypatch.setattr(module, limit, 100)
    with pytest.raises(InputError, match=words):
        read(JOB)


def test_other_files_are_not_claimed():
    profile = {"distributedInfo": {"pg_config": [{"pg_name": "0"}]}, "traceEvents": []}
    for data in (json.dumps(profile).encode(), pickle.dumps({"segments": []}), b"comm\ntype\n"):
        assert not FORMAT.recognises(data)


@pytest.mark.parametrize("data", [pickle.dumps(JOB, 2), json.dumps(JOB).encode()], ids=len)
def test_damage_gives_only_messages(data):
    for length in range(2, len(data), 7):
        with pytest.raises(InputError, match=r"dump_5 is .*truncated"):
            read(data[:length])
    assert count_refusals(FORMAT, "dump_5", mutations(data, 600)) > 300


def test_fields_of_the_wrong_type_give_only_messages():
    values = [None, True, -1, 2**70, 1.5, "x", "\ud800", "[9, 9]", [], [[-1]], [[2**62] * 9], {}]
    places = [((), key) for key in JOB]
    places += [(("entries", at), key) for at in (0, 2) for key in JOB["entries"][0]]
    places += [(("pg_config", "9"), key) for key in GROUPS["9"]]
    places += [(("entries",), 0), (("pg_config",), "9")]
    changed = []
    for path, key in places:
        for value in values:
            inner = outer = copy.deepcopy(JOB)
            for step in path:
                inner = inner[step]
            inner[key] = value
            changed += [pickle.dumps(outer), json.dumps(outer).encode()]
    assert count_refusals(FORMAT, "dump_5", changed) > len(changed) / 2


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@settings(max_examples=40)
@given(PLAIN, st.integers(0, 5))
def test_plain_pickles_load_as_their_json_does(value, protocol):
    assert plain_pickle.load(pickle.dumps(value, protocol), "x") == json.loads(json.dumps(value))


@pytest.mark.parametrize("sample", ["megatron-moe-16rank", "gloo-tp2-dp2"])
def test_samples(shared, sample):
    files = sample_files(FORMAT, shared / "data/comm-traces/flight-recorder" / sample)
    answers = expected(shared, f"flight-recorder/{sample}/")
    recordings = {recording.source: recording for recording in read_files(FORMAT, files)}
    assert recordings.keys() == answers.keys()
    words = {"send": "send to {}", "recv": "recv from {}"}
    for name, recording in recordings.items():
        answer = answers[name]
        found = totals(
            (f"{c.group}|{words.get(c.operation, c.operation).format(c.peer)}", 1, c.bytes)
            for c in recording.calls
        )
        assert found == {
            key.replace("|_", "|").removesuffix("_base"): value
            for key, value in answer["ops"].items()
        }
        assert not recording.skipped
        assert name.split(".")[0] in (f"_dump_{recording.rank}", f"fr-rank{recording.rank}")
        assert recording.world == (16 if answer["groups"] else None)
        for group, members in answer["groups"].items():
            assert recording.groups[group] == RecordedGroup(
                tuple(members), answer["group_desc"][group]
            )
        twin = recordings[name.replace(".json", ".pickle")]
        assert vars(recording) | {"source": ""} == vars(twin) | {"source": ""}


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_that_looks_like_legacy_text_reaches_its_reader_unchanged(tmp_path, protocol):
    # Long strings leave few control bytes, and every other byte is a cp1252 letter.
    content = dump(entry("nccl:all_reduce", frames=[{"filename": "train.py " * 900}]))
    (tmp_path / "dump_5").write_bytes(pickle.dumps(content, protocol))
    (recording,) = read_recordings([tmp_path]).by_format[FORMAT.name]
    assert [call.bytes for call in recording.calls] == [6 * 10 * 2]
