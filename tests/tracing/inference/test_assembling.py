"""From recordings to a workload: merging, groups that are not listed, rings and times."""

import contextlib
import gzip
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer.tracing.overrides import TraceOptions
from placer.tracing.records import Operation, RecordedCall, RecordedGroup, Recording
from placer.tracing.summarising import summarise
from placer.tracing.trace import build_workload
from tests.tracing.generated import Profile, entries, one_per_stage, record
from tests.tracing.inference.test_restoring import DENSE, JOBS
from tests.workload.jobs import cycles, edges, job

MB = 10**6


def built(*recordings, other=(), **flags):
    overrides = TraceOptions(**flags)
    return build_workload(
        "made", summarise({"a": recordings, "b": other}, [], overrides), overrides
    )


def recording(rank, world, calls, **groups):
    return Recording(f"rank{rank}", rank, world, groups, list(calls))


def test_files_of_two_jobs_are_refused(tmp_path):
    record(job(DENSE, tp=2, dp=2), tmp_path / "a", [0])
    record(job(DENSE, tp=2, dp=4), tmp_path / "b", [1])
    with pytest.raises(placer.InputError, match=r"rank0.json and .*rank1.json .*\(4 and 8 ranks\)"):
        placer.load_trace(tmp_path)


def test_jobs_of_one_size_differ_by_their_groups():
    one, other = (
        recording(0, 4, [], tp=RecordedGroup((0, 1))),
        recording(1, 4, [], tp=RecordedGroup((0, 1, 2, 3))),
    )
    with pytest.raises(placer.InputError, match="different ranks in group 'tp'"):
        built(one, other)


def test_a_copy_of_a_rank_counts_once_and_another_recording_of_it_is_refused(tmp_path):
    run = job(DENSE, tp=2, dp=2)
    once = entries(placer.load_trace(record(run, tmp_path, [0])))
    (tmp_path / "copy.gz").write_bytes(gzip.compress((tmp_path / "rank0.json").read_bytes()))
    twice = placer.load_trace(tmp_path)
    assert entries(twice) == once
    assert any("1 duplicate file" in note for note in twice.assumptions)
    shutil.move(record(run, tmp_path / "later", [0], steps=2) / "rank0.json", tmp_path / "more")
    with pytest.raises(placer.InputError, match="both hold rank 0, with different calls"):
        placer.load_trace(tmp_path)


def test_calls_on_unknown_groups_are_flagged_until_another_recorder_names_them():
    groups = {"tp": RecordedGroup((0, 1)), "dp": RecordedGroup((0, 2))}
    calls = [
        RecordedCall("all_reduce", MB, "tp"),
        RecordedCall("all_reduce", MB, "tp"),
        RecordedCall("all_reduce", 6 * MB, "dp"),
    ]
    unnamed = [call._replace(group=None) for call in calls]
    alone = built(recording(0, 4, unnamed, **groups))
    assert edges(alone.traffic(), "other") == cycles(2 * 8 * MB * 3 / 4, [0, 1, 2, 3])
    assert any("which group 3 calls used" in note for note in alone.assumptions)

    marked = recording(0, 4, unnamed, **groups)
    marked.steps = 1
    both = built(
        marked, other=[recording(0, None, [RecordedCall("broadcast", 64 * MB, "dp"), *calls])]
    )
    assert edges(both.traffic(), "tp") == cycles(2 * MB, [0, 1], [2, 3])
    assert edges(both.traffic(), "dp") == cycles(6 * MB, [0, 2], [1, 3])


def test_groups_known_only_by_size_are_skipped_until_flags_name_them():
    groups = {"a": RecordedGroup(size=2, index=0), "b": RecordedGroup(size=4, index=0)}
    calls = [RecordedCall("all_reduce", MB, "a"), RecordedCall("all_reduce", 4 * MB, "b")]
    assert list(built(recording(0, 8, calls, **groups)).source.summary.skipped.values()) == [2]
    named = built(recording(0, 8, calls, **groups), tp=2).traffic()
    assert edges(named, "tp") == cycles(MB, [0, 1], [2, 3], [4, 5], [6, 7])
    assert edges(named, "dp") == cycles(6 * MB, [0, 2, 4, 6], [1, 3, 5, 7])


def test_sends_to_every_member_are_an_all_to_all():
    def calls(rank):
        for peer in range(3):
            yield RecordedCall("send", MB * (1 + peer + 3 * rank), "g", peer)
            yield RecordedCall("recv", MB * (1 + rank + 3 * peer), "g", peer)

    found = built(
        *(recording(x, 3, calls(x), g=RecordedGroup((0, 1, 2))) for x in range(3))
    ).traffic()
    wanted = {(i, j): MB * (1 + j + 3 * i) for i in range(3) for j in range(3) if i != j}
    assert edges(found, "ep") == pytest.approx(wanted)


def test_logged_rings_replace_rank_order_and_relay_onto_the_receivers_rail():
    group = RecordedGroup((0, 1, 2, 3), rings=((0, 1, 3, 2), (1, 0, 3, 2)))
    workload = built(recording(0, 4, [RecordedCall("all_reduce", 4 * MB, "g")], g=group))
    channel = 2 * 4 * MB * 3 / 4 / 2
    # Hosts are 0-1 and 2-3. The second ring's 0 > 3 goes by way of 1, and its 2 > 1 by way of 3.
    hops = [(0, 1), (1, 3), (3, 2), (2, 0), (1, 0), (0, 1), (1, 3), (3, 2), (2, 3), (3, 1)]
    assert edges(workload.traffic(2), "dp") == {hop: channel * hops.count(hop) for hop in hops}


def test_logged_rings_give_way_where_hosts_hold_other_ranks():
    group = RecordedGroup((0, 1, 2, 3), rings=((0, 2, 1, 3),))
    calls = [RecordedCall("all_reduce", 4 * MB, "g")]
    logged, plain = (
        built(recording(0, 4, calls, g=x)) for x in (group, RecordedGroup(group.members))
    )
    assert edges(logged.traffic(1), "dp") == cycles(6 * MB, [0, 2, 1, 3])
    assert entries(logged, 2) == entries(plain, 2)


def test_step_time_rests_on_the_recorded_kernels(tmp_path):
    for rank in (0, 1):
        profile = Profile(rank, 2)
        group = profile.group([0, 1], "PIPELINE_MODEL_PARALLEL_GROUP")

        def work(profile=profile, group=group, rank=rank):
            for operation in ("send", "recv") * 4:
                profile.event("gemm", "kernel", duration=100_000 + 25_000 * rank)
                profile.call(operation, group, 9 * 10**9, 1 - rank)

        for number in range(2):
            profile.step(number, work)
        profile.save(tmp_path)
    parts = placer.plan(placer.load_trace(tmp_path)).score.step_breakdown
    # The slower stage has 8 kernels of 0.125 s. It sends 4 x 9 GB over NVLink, at 77% of 450 GB/s.
    pp = 4 * (9 / (0.77 * 450) + 3.4e-6)
    assert parts == pytest.approx({"compute": 1, "pp": pp, "bubble": (1 + pp) / 4, "optimizer": 0})


def test_interleaving_shows_in_the_sends(tmp_path):
    run = JOBS["interleaved, tied"]
    assert placer.load_trace(record(run, tmp_path, one_per_stage(run))).degrees()["vpp"] == 2


def test_one_members_description_holds_for_the_group():
    calls = [RecordedCall("all_reduce", MB, "g")]
    ranks = [recording(x, 2, calls, g=RecordedGroup((0, 1), "tp" * x)) for x in range(2)]
    assert entries(built(*ranks)) == {(0, 1, "tp", "tp"): MB, (1, 0, "tp", "tp"): MB}


def test_a_group_with_no_description_is_still_inferred():
    calls = [RecordedCall("all_reduce", MB, "model")] * 4 + [RecordedCall("all_reduce", MB, "data")]
    found = built(
        recording(
            0, 8, calls, model=RecordedGroup((0, 1)), data=RecordedGroup((0, 2, 4, 6), "mesh_dp")
        )
    )
    assert (found.degrees()["tp"], found.degrees()["dp"]) == (2, 4)


def test_members_that_reduce_different_sizes_in_marked_steps_are_of_different_jobs():
    ranks = [
        recording(x, 2, [RecordedCall("all_reduce", MB << x, "g")], g=RecordedGroup((0, 1)))
        for x in range(2)
    ]
    for each in ranks:
        each.steps = 1
    with pytest.raises(placer.InputError, match="different jobs or steps"):
        built(*ranks)


def test_a_rank_with_unnamed_groups_gives_way_to_one_that_names_them():
    groups, call = {"tp": RecordedGroup((0, 1), "tp")}, RecordedCall("all_reduce", MB, "tp")
    named, unnamed = (
        recording(0, 4, [call], **groups),
        recording(1, 4, [call._replace(group=None)], **groups),
    )
    assert entries(built(named, unnamed)) == entries(built(named))


@st.composite
def any_recordings(draw):
    world = draw(st.sampled_from([1, 2, 4, 6, 8, 12]))
    rank, few = st.integers(0, world - 1), st.integers(0, 4)
    regular = st.builds(lambda a, b, c: tuple(range(a, world, b + 1))[: c + 1], rank, few, few)
    group = st.builds(
        RecordedGroup,
        st.none() | regular | st.lists(rank, unique=True).map(tuple),
        st.sampled_from(["", "tp", "pp", "dp", "cp", "ep", "etp", "efsdp", "EMBEDDING_GROUP"]),
        st.none() | few,
        st.none() | few,
        st.lists(st.permutations([0, 1]).map(tuple), max_size=1).map(tuple),
    )
    groups = draw(st.dictionaries(st.sampled_from("abc0"), group))
    call = st.builds(
        RecordedCall,
        st.sampled_from(Operation.__args__),
        st.sampled_from([0, 8, MB]),
        st.none() | st.sampled_from("abc0"),
        st.none() | rank,
        st.none() | few,
        st.lists(few, max_size=4).map(tuple),
        st.none() | few,
    )
    stated = draw(st.sampled_from([world, None]))
    calls = draw(st.lists(call, max_size=12))
    return [recording(x, stated, calls, **groups) for x in draw(st.sets(rank, min_size=1))]


@settings(max_examples=150)
@given(
    any_recordings(),
    st.dictionaries(
        st.sampled_from(["tp", "pp", "dp", "cp", "ep", "gpus"]),
        st.sampled_from([1, 2, 3, 4, 24]),
        max_size=2,
    ),
)
def test_any_recordings_give_a_workload_or_a_refusal(recordings, flags):
    with contextlib.suppress(placer.InputError):
        workload = built(*recordings, **flags)
        matrix = workload.traffic(2)
        assert (matrix.bytes > 0).all()
        assert matrix.src.max(initial=0) < workload.ranks == flags.get("gpus", workload.ranks)
