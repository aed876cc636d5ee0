import gzip
import json
import re

import pytest

from placer import InputError
from placer.measuring.nccl_tests import read_nccl_tests
from tests.measuring.nccl_tests_output import at_busbw

# 4 ranks send 2 x 3/4 of the buffer: 1.5 MB and 3 MB at 30 GB/s take 50 and 100 us.
CLEAN = at_busbw("all_reduce", 2, 2, 30, sizes=[10**6, 2 * 10**6])
NAMES = ["all_reduce", "all_gather", "reduce_scatter", "alltoall", "sendrecv"]


@pytest.fixture
def read(tmp_path):
    def read(content, name="out.log"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_nccl_tests(tmp_path / name)

    return read


def prefixed(prefix):
    return "".join(prefix + line for line in CLEAN.splitlines(keepends=True))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN.encode()),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace(" ", "\t"),
        "$ srun all_gather_perf\nsrun: job 12 queued\n" + CLEAN + "done\n",
        prefixed("[1,0]<stdout>:").replace("node1", "no[1,0]<stdout>:de1", 1),
        prefixed("  0: "),
        prefixed("2025-03-01T10:00:00.123Z "),
        CLEAN.replace("-1  50", "-1node0:7:9 [0] NCCL INFO Connected all rings\n  50"),
        CLEAN.replace("#\n", "#\nnode0:7:9 [0] NCCL INFO Using network IB\n"),
        CLEAN.replace("#wrong", "#wrong i_min i_max i_p99 i_cv%").replace(
            "30.00  0", "30.00  0 1 2 3 4"
        ),
        at_busbw("all_reduce", 2, 2, 30, sizes=[10**6, 2 * 10**6], old=True),
    ],
    ids=lambda _: "",
)
def test_saved_and_launched_forms_read_alike(read, content):
    (test,) = read(content)
    assert (test.name, test.hosts, test.average_busbw) == ("all_reduce", ["node0", "node1"], 12.5)
    assert [rank.device for rank in test.ranks] == [0, 1, 0, 1]
    assert test.rows == ((10**6, 50e-6, 20, 30), (2 * 10**6, 100e-6, 20, 30))


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("hosts", [2, 3, 64])
def test_several_tests_in_a_file_are_told_apart_with_or_without_names(read, named, hosts):
    text = "".join(at_busbw(name, hosts, 1, 40, named=named) for name in NAMES)
    assert [test.name for test in read(text)] == NAMES


def test_columns_that_fit_two_tests_need_the_command_or_the_file_name(read):
    text = at_busbw("alltoall", 4, 1, 40, old=True)
    (test,) = read(text)
    assert (test.name, test.operation) == ("all_gather or alltoall", None)
    assert read(text, "AllToAll-4.log")[0].name == "alltoall"
    assert read("+ mpirun ./alltoall_perf -e 8G\n" + text)[0].name == "alltoall"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("hello\n", "is not nccl-tests output"),
        (CLEAN[: CLEAN.index("# Out")], "line 1: .* stops after 2 sizes"),
        (CLEAN[: CLEAN.index("# Out")] + CLEAN, "line 1: .* stops after 2 sizes"),
        (CLEAN[: CLEAN.index("100.00") + 3], "line 11: .* is not a whole result"),
        (CLEAN.replace("0 OK", "3 FAILED"), "line 12: the test failed"),
        ("node0: Test NCCL failure common.cu:1 'internal error'\n", "line 1: the test failed"),
        (CLEAN.replace("30.00  0\n", "30.00  17\n"), "line 10: .* 17 wrong values"),
        (CLEAN.replace("50.00", "nan"), "line 10: .* is not a whole result"),
        (CLEAN.replace("50.00", "-50.00"), "line 10: .* is not a whole result"),
        (CLEAN.replace("50.00", "70.00"), "line 10: .* is not a busbw of 30"),
        (re.sub(r"#  Rank  3.*\n", "", CLEAN), "on 3 ranks; .* every `# Rank` line"),
        (re.sub(r"#  Rank  1.*\n", "", CLEAN), "no `# Rank 1` line"),
        (CLEAN.replace("Rank  1", "Rank  0"), "rank 0 is listed twice"),
        (CLEAN.replace("1 Group  0", "1 Group  1"), "groups differ in size"),
        (CLEAN.replace("time", "cputime"), "without -C"),
    ],
    ids=lambda _: "",
)
def test_broken_runs_are_refused_by_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_published_logs(shared):
    folder = shared / "data/comm-traces"
    answers = json.loads((folder / "expected.json").read_text())
    for name in ("h100-10node-8gpu.txt", "h100-10node-1gpu.txt", "a100-128gpu.txt"):
        found = [
            {
                "test": f"{test.name}_perf",
                "ranks": len(test.ranks),
                "hosts": len(test.hosts),
                "rows": len(test.rows),
                "last_size": test.rows[-1].size,
                "last_algbw": test.rows[-1].algbw,
                "last_busbw": test.rows[-1].busbw,
                "avg_busbw": test.average_busbw,
            }
            for test in read_nccl_tests(folder / "nccl-tests" / name)
        ]
        # The old log has no name; its busbw is 2 x 127/128 of its algbw.
        tests = answers[f"nccl-tests/{name}"]["files"][name]["tests"]
        assert found == [{"test": "all_reduce_perf"} | test for test in tests]
