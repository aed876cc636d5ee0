import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer.errors import InputError
from placer.tracing.readers.aicb.format import FORMAT
from placer.tracing.records import RecordedGroup
from placer.workload.parallelism import Parallelism
from tests.tracing.readers.reader_checks import (
    count_refusals,
    expected,
    mutations,
    read_files,
    sample_files,
    totals,
)

AXES = {
    "TENSOR_MODEL_PARALLEL_GROUP": "tp",
    "DATA_PARALLEL_GROUP": "dp",
    "PIPELINE_MODEL_PARALLEL_GROUP": "pp",
    "EXPERT_MODEL_PARALLEL_GROUP": "ep",
    "EXPERT_DATA_PARALLEL_GROUP": "expert-dp",
    "EMBEDDING_GROUP": "embedding",
}
OLD_HEADER = "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2"
ROWS = """
3
grads	-1	1	NONE	0	1	NONE	0	1	ALLGATHER	4000	100
layer	-1	2000	ALLGATHER	600	3000	REDUCESCATTER	600	1	NONE	0	100
experts	-1	1	ALLTOALL_EP	800	1	NONE	0	5000	ALLREDUCE_DP_EP	900	100
"""
TEXT = OLD_HEADER + " ep: 2 pp: 3 vpp: 5 ga: 2 all_gpus: 24 checkpoints: 0 pp_comm: 300.0" + ROWS
TABLE = """\
comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,_elapsed_time,count
CommType.all_reduce,CommGroup.pp_group,2,8,init,None,None,,None,1
CommType.epoch_end,None,None,0,,None,None,,None,1
"""
STEP = """\
CommType.broadcast,CommGroup.tp_group,2,40,forward,None,0,,None,1
CommType.computation,None,None,((4 4) (4 4)),forward,None,None,,2500.0,1
CommType.isend,CommGroup.pp_group,1,500,forward,None,None,send_{0},None,1
CommType.barrier,CommGroup.all,12,0,step,None,None,,None,1
CommType.all_gather,CommGroup.dp_group,3,100,step,None,None,,None,1
CommType.epoch_end,None,None,0,,None,None,,None,1
"""
FIRST_STAGE = "[ pp_stage0: [rank0, rank1, rank2, rank3, rank4, rank5] ]\n" + TABLE
FIRST_STAGE += 2 * STEP.format("next")
CSV = FIRST_STAGE + "[rank6 ~ rank11]\n" + TABLE + 2 * STEP.format("prev")


def read(text, encoding="utf-8"):
    return read_files(FORMAT, {"job": text.encode(encoding)})


def axis(recording, call):
    return AXES[recording.groups[call.group].description]


def listed(recording):
    return [(c.operation, c.bytes, axis(recording, c), c.peer) for c in recording.calls]


def test_text_gives_the_first_rank_of_each_stage():
    first, middle, last = read(TEXT)
    assert [each.rank for each in (first, middle, last)] == [0, 8, 16]
    assert (middle.world, middle.degrees) == (24, Parallelism(tp=2, pp=3, dp=4, ep=2, etp=2))
    collectives = [
        ("all_gather", 4000 // 4, "dp", None),
        ("all_gather", 600 // 2, "tp", None),
        ("reduce_scatter", 600, "tp", None),
        ("all_to_all", 800, "ep", None),
        ("all_reduce", 900, "expert-dp", None),
    ]
    for recording, peers in ((first, [8]), (middle, [16, 0]), (last, [8])):
        ga = range(2)
        sends = [(op, 300, "pp", peer) for op in ("send", "recv") for peer in peers for _ in ga]
        assert listed(recording) == collectives + sends
        assert (recording.steps, recording.step_calls) == (1, range(len(recording.calls)))
    assert middle.compute_seconds == (2000 + 3000 + 5000) / 1e9
    assert "generated" in middle.notes[0]


@given(*[st.integers(1, 4)] * 4)
def test_groups_are_megatrons(tp, pp, ep, replicas):
    degrees = Parallelism(tp=tp, pp=pp, dp=ep * replicas, ep=ep, etp=tp)
    header = f"{OLD_HEADER[:-1]}{tp} ep: {ep} pp: {pp} all_gpus: {degrees.world}"
    for recording in read(header + ROWS):
        assert len(recording.groups) == 5
        for group in recording.groups.values():
            assert recording.rank in group.members
            assert list(group.members) in degrees.groups(AXES[group.description]).tolist()


def test_an_old_header_gives_only_the_tp_group():
    (recording,) = read(OLD_HEADER + re.sub(r"\t[235]000\t", "\t1\t", ROWS))
    assert (recording.rank, recording.world, recording.degrees) == (0, None, None)
    assert recording.compute_seconds is None
    gather, tensor = recording.calls[:2]
    assert recording.groups[tensor.group] == RecordedGroup((0, 1), "TENSOR_MODEL_PARALLEL_GROUP")
    assert recording.groups[gather.group] == RecordedGroup(None, "DATA_PARALLEL_GROUP")
    # Without the group's size there is no input size, but both send 4000 x (n - 1) / n.
    assert (gather.operation, gather.bytes) == ("reduce_scatter", 4000)
    assert any("listed as reduce-scatters" in note for note in recording.notes)


def test_a_micro_test_runs_over_the_dp_group():
    text = "MICRO\n1\ntest -1 1 NONE 0 1 NONE 0 1 ALLREDUCE 4096 1"
    assert FORMAT.recognises(text.encode())
    assert listed(read(text)[0]) == [("all_reduce", 4096, "dp", None)]


def test_csv_keeps_initialisation_out_of_its_steps():
    first, last = read(CSV)
    assert (last.rank, last.world, last.degrees) == (6, 12, Parallelism(tp=2, pp=2, dp=3))
    for recording, peer in ((first, 6), (last, 0)):
        step = [
            ("broadcast", 40, "tp", recording.rank),
            ("send", 500, "pp", peer),
            ("all_gather", 34, "dp", None),  # 100 / 3, padded
        ]
        assert listed(recording) == [("all_reduce", 8, "pp", None), *step, *step]
        assert (recording.steps, recording.step_calls) == (2, range(1, 7))
        assert recording.compute_seconds == 2 * 2500 / 1e9


def test_csv_without_a_rank_list_takes_the_job_from_its_group_sizes():
    lines = [line for line in FIRST_STAGE.splitlines()[1:] if "pp_group" not in line]
    (recording,) = read("\n".join(lines))
    assert recording.degrees == Parallelism(tp=2, dp=3)


@pytest.mark.parametrize("text", [TEXT, CSV], ids=["text", "csv"])
@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text.replace("\n", "\r\n\r\n"), "utf-8-sig"),
        (lambda text: "My job\n# edited\n" + text.upper(), "utf-16"),
        (lambda text: text.replace("\t", "   ").replace(",", ";").lower(), "utf-8"),
        (lambda text: text.replace("pp_comm:", "pp_comm").replace("\n", " # note\n"), "utf-8"),
    ],
)
def test_edited_files_read_like_the_clean_one(text, change, encoding):
    assert FORMAT.recognises(change(text).encode(encoding))
    assert [vars(each) for each in read(change(text), encoding)] == list(map(vars, read(text)))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TEXT.replace("\n3\n", "\n4\n"), "declares 4 rows and holds 3"),
        (TEXT[:-12], "line 5: the row has 10 columns.* truncated"),
        (OLD_HEADER, "truncated"),
        (TEXT.replace("ALLTOALL", "ALTOALL"), "line 5: 'ALTOALL_EP' .* did you mean alltoall_ep"),
        (TEXT.replace("4000", "4.000"), "line 3: the size of ALLGATHER is '4.000'"),
        (TEXT.replace("all_gpus: 24", "all_gpus: 20"), "line 1: tp 2 x pp 3 x ep 2 is 12"),
        (TEXT.replace("all_gpus: 24", ""), "add all_gpus"),
        (TEXT.replace("all_gpus", "all_gpu"), "did you mean all_gpus"),
        (TEXT.replace("ga: 2", ""), "add their number, ga"),
        (TEXT.replace("pp: 3", "pp: 0"), "pp is '0'"),
        (TEXT.replace("pp: 3", "pp: 2000"), "the limits are"),
        (TEXT.replace("pp: 3", "pp: 6").replace("ga: 2", "ga: 1000000"), "past the limit"),
        (FIRST_STAGE, "line 3: .* may be truncated"),
        (CSV[:-60], "truncated"),
        (CSV.replace("rank6 ~ rank11", "rank7 ~ rank12"), "stage 1 does not list"),
        (CSV.replace("rank2, ", ""), "line 1: .* consecutive"),
        (CSV.replace("dp_group,3", "dp_group,4"), "comm_group_size is 4, .* 3 ranks"),
        (CSV.replace("send_prev", "send_next"), "does not fit the pipeline stages"),
    ],
    ids=lambda value: value[-24:],
)
def test_refusals(text, words):
    with pytest.raises(InputError, match=f"^job.*{words}"):
        read(text)


def test_two_workloads_are_two_jobs():
    with pytest.raises(InputError, match="a and b each describe a whole job"):
        read_files(FORMAT, {"a": TEXT.encode(), "b": CSV.encode()})


@pytest.mark.parametrize("text", [TEXT, CSV], ids=["text", "csv"])
def test_damage_gives_only_messages(text):
    pieces = [b"\n", b",", b'"', b"#", b"0", b"-1", b"1e99", b"nan", "\u00b2".encode(), b"[rank1"]
    assert count_refusals(FORMAT, "job", mutations(text.encode(), 800, pieces)) > 200
    wrong = [
        text[: word.start()] + value + text[word.end() :]
        for word in re.finditer(r"[\w.]+", text[:900])
        for value in ("", "0", "x", "9" * 30)
    ]
    assert count_refusals(FORMAT, "job", map(str.encode, wrong)) > 100


def read_sample(shared, name):
    files = sample_files(FORMAT, shared / "data/comm-traces/aicb" / name)
    return read_files(FORMAT, files), expected(shared, f"aicb/{name}")[name]


def as_written(recording, call):
    """AICB writes an all-gather's whole buffer: the input of each member, times their number."""
    members = recording.groups[call.group].members
    return call.bytes * len(members) if call.operation == "all_gather" else call.bytes


@pytest.mark.parametrize(
    ("name", "degrees"),
    [
        ("gpt13b-tp8-sp.txt", None),
        ("micro-allreduce.txt", Parallelism(tp=8)),
        ("moe-9216gpu.txt.gz", Parallelism(tp=2, pp=12, dp=384, ep=16, etp=2)),
    ],
)
def test_text_samples(shared, name, degrees):
    recordings, answer = read_sample(shared, name)
    rows = []
    for key, (calls, size) in answer["ops"].items():
        column, operation, suffix = re.fullmatch(r"(\w+)\|([A-Z]+)(\w*)", key).groups()
        group = {"_EP": "ep", "_DP_EP": "expert-dp"}.get(suffix, "dp" if column == "wg" else "tp")
        rows.append(((group, operation), calls, size))
    assert len(recordings) == (degrees.pp if degrees else 1)
    for stage, each in enumerate(recordings):
        found = totals(
            ((axis(each, c), c.operation.upper().replace("_", "")), 1, as_written(each, c))
            for c in each.calls
        )
        sends = 24 * ((stage > 0) + (stage < len(recordings) - 1))
        for operation in ("SEND", "RECV"):
            assert found.pop(("pp", operation), [0, 0]) == [sends, sends * 50_331_648]
        assert (found, each.degrees) == (totals(rows), degrees)


def test_csv_sample(shared):
    recordings, answer = read_sample(shared, "llama65b-tp2-pp8.csv.gz")
    for stage, (each, section) in enumerate(
        zip(recordings, answer["sections"].values(), strict=True)
    ):
        assert (each.rank, each.steps) == (16 * stage, 1)
        assert each.degrees == Parallelism(tp=2, pp=8, dp=8)
        rows = []
        for call in each.calls:
            key = f"{axis(each, call)}_group({len(each.groups[call.group].members)})|"
            key += call.operation
            if call.operation in ("send", "recv"):
                way = {16: "next", -16: "prev"}[call.peer - each.rank]
                key = f"pp_group(1)|i{call.operation} {call.operation}_{way}"
            rows.append((key, 1, as_written(each, call)))
        assert totals(rows) == section
