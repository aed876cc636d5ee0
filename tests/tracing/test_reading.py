import bz2
import contextlib
import gzip
import io
import lzma
import os
import signal
import socket
import subprocess
import sys
import tarfile
import threading
import zipfile

import pytest

from placer import limits
from placer.errors import InputError
from placer.tracing.input import reading, workers
from placer.tracing.input.reading import read_recordings
from placer.tracing.input.sources import Source
from placer.tracing.readers.nccl.debug_log import FORMAT
from tests.tracing.readers.nccl_logs import mutations, training

JOB = training()
LOG = JOB.text().encode()
PER_RANK = {f"rank{rank}.log": JOB.text([rank]).encode() for rank in range(8)}
# An all-gather of 512 x 2 bytes, a send or recv of 300 x 4, and a reduce-scatter of 2 x 1,000 x 4.
SIZES = [[1024, 1200, 8000]] * 8


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, data):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "wb") as file:
        file.write(data)
    return name


def write_ranks():
    return [write(f"run/{n % 2}/{name}", data) for n, (name, data) in enumerate(PER_RANK.items())]


def tar(members, format=tarfile.PAX_FORMAT):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=format) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def gz(data, level=6):
    return gzip.compress(data, level, mtime=0)


def sizes(found):
    assert list(found.by_format) == [FORMAT.name]
    return [[call.bytes for call in each.calls] for each in found.by_format[FORMAT.name]]


def refusal(*paths, **options):
    with pytest.raises(InputError) as caught:
        read_recordings(paths, **options)
    return str(caught.value)


FORMS = {
    "plain": LOG,
    "gzip": gz(LOG),
    "joined gzips": gz(LOG[:999]) + gz(LOG[999:]),
    "tar": tar(PER_RANK),
    "tar.gz": gz(tar(PER_RANK)),
    "tar.bz2": bz2.compress(tar(PER_RANK)),
    "tar.xz": lzma.compress(tar(PER_RANK)),
    "gzips in a tar.gz": gz(tar({name: gz(data) for name, data in PER_RANK.items()})),
    "long names": tar({"x" * 300: LOG}, tarfile.GNU_FORMAT),
    "BOM": LOG.decode().encode("utf-8-sig"),
    "UTF-16": LOG.decode().encode("utf-16"),
    "unmarked UTF-16 in gzip": gz(LOG.decode().encode("utf-16-be")),
    "after a long preamble": b"loading the data set\n" * 20_000 + LOG,
}


@pytest.mark.parametrize("form", FORMS)
def test_files_are_recognised_by_content(form):
    found = read_recordings([write("trace.bin", FORMS[form])])
    assert (sizes(found), found.notes) == (SIZES, [])


@pytest.mark.parametrize("paths", [["run"], ["run/*/rank?.log"], ["run/**/*.log"], ["run/*"]])
def test_folders_and_patterns_with_links_that_loop_or_dangle(paths):
    write_ranks()
    os.symlink("..", "run/0/up")
    os.symlink("self", "run/self")
    os.symlink("nowhere", "run/gone")
    os.mkfifo("run/pipe")
    found = read_recordings(paths)
    assert (sizes(found), found.notes) == (SIZES, [])


def test_a_file_named_twice_is_read_once():
    names = write_ranks()
    os.symlink(names[0], "link")
    assert sizes(read_recordings([*names, "run", "link", os.path.abspath(names[1])])) == SIZES


def test_a_name_that_looks_like_a_pattern_is_a_name():
    assert sizes(read_recordings([write("run[1].log", LOG)])) == SIZES


def test_a_pipe():
    os.mkfifo("pipe")
    writer = threading.Thread(target=write, args=("pipe", FORMS["tar.gz"]), daemon=True)
    writer.start()
    assert sizes(read_recordings(["pipe"])) == SIZES


def test_other_files_are_passed_over_with_one_note():
    write("run/a.tar", tar({"./job.log": LOG, "._job.log": b"\0\5", "READ\x1bME": b"hello"}))
    write("run/._a.tar", b"\0\5")
    write("run/saved.parquet", b"PAR1\0")
    found = read_recordings(["run"])
    assert found.by_format[FORMAT.name][0].source == "run/a.tar/job.log"
    assert found.notes == [
        "Passed over 2 files with no trace: run/a.tar/READ?ME, run/saved.parquet."
    ]


def zipped():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("job.log", LOG)
    return packed.getvalue()


NCCL_TESTS = b"# nThread 1 nGpus 1 minBytes 8\n"
NOT_TRACES = {
    f"is not a trace; give one of these: .*{FORMAT.name}": b"hello\n",
    "is empty": b"",
    "is a zip archive": zipped(),
    "is a traffic table.*--traffic": b"src,dst,bytes\n0,1,5\n",
    "is a Parquet file": b"PAR1\0",
    "is nccl-tests output": NCCL_TESTS,
    "is nccl-tests output, which gives speeds": NCCL_TESTS + LOG[:2000],
    "has lines from NCCL but no communicator": b"a:1:1 [0] NCCL INFO Using network IB\n",
}


@pytest.mark.parametrize("message", NOT_TRACES)
def test_a_named_file_that_is_no_trace_is_refused(message):
    with pytest.raises(InputError, match=f"^other {message}"):
        read_recordings([write("job.log", LOG), write("other", NOT_TRACES[message])])


def test_nothing_found():
    write("run/a.txt", b"a")
    write("run/b.txt", b"b")
    assert refusal("run").startswith("Found no trace in run (2 files); give one of these: ")
    assert refusal("run/*.json") == "No file matches run/*.json; check the pattern."
    assert refusal("walk").startswith("Cannot read walk: No such file")
    assert "needs a path" in refusal()


@pytest.mark.parametrize(
    ("form", "kind"), [("gzip", "gzip"), ("tar.gz", "gzip"), ("tar.bz2", "bzip2"), ("tar.xz", "xz")]
)
def test_truncated_compression(form, kind):
    for end in (20, len(FORMS[form]) // 2, -1):
        message = refusal(write("cut", FORMS[form][:end]))
        assert message == f"cut is a damaged or truncated {kind} file; copy it again."


def test_a_tar_cut_anywhere_even_between_members_is_refused():
    whole = FORMS["tar"]
    second = whole.index(b"rank1.log")
    damaged = whole[:second] + b"?" + whole[second + 1 :]
    for data in (whole[:700], whole[:second], whole[: second + 99], damaged, whole + whole):
        assert (
            refusal(write("cut", data)) == "cut is a damaged or truncated tar file; copy it again."
        )


def test_a_wrong_checksum_is_found_after_the_last_member():
    data = bytearray(gz(tar(PER_RANK) + bytes(2**20)))
    data[-6] ^= 1
    assert "damaged or truncated gzip" in refusal(write("bad", data))


def test_a_header_that_declares_too_much_is_refused_at_once():
    member = tarfile.TarInfo("huge.json")
    member.size = limits.MAX_TRACE_BYTES + 1
    header = member.tobuf(tarfile.GNU_FORMAT)
    assert refusal(write("a.tar", header)).startswith("a.tar/huge.json unpacks to more than 16 GiB")
    member.type = tarfile.XHDTYPE  # which would be read into memory
    assert "damaged" in refusal(write("b.tar", member.tobuf(tarfile.GNU_FORMAT)))


@pytest.mark.parametrize(
    ("filler", "message"),
    [(b" ", "64 MiB of blanks"), (b"\0", "64 MiB of blanks"), (b"[", "more than 500 times")],
)
def test_bombs(filler, message, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNCHECKED_EXPANSION_BYTES", 80 * 2**20)
    bomb = gz(b"a NCCL INFO b\n" * 20) + gz(filler * 2**22) * 40
    assert message in refusal(write("bomb.gz", bomb))


@pytest.mark.parametrize(
    ("limit", "passing", "form", "message"),
    [
        ("MAX_TRACE_BYTES", len(LOG), "gzip", "the limit for one packed trace"),
        ("MAX_ARCHIVE_BYTES", len(FORMS["tar"]), "tar.gz", "the limit for an archive"),
        ("MAX_TRACE_FILES", 8, "tar", "more than 7 members"),
        ("MAX_ARCHIVE_NESTING", 3, "gzips in a tar.gz", "more than 2 layers"),
    ],
)
def test_limits_are_exact(monkeypatch, limit, passing, form, message):
    monkeypatch.setattr(limits, limit, passing)
    assert sizes(read_recordings([write("trace", FORMS[form])])) == SIZES
    monkeypatch.setattr(limits, limit, passing - 1)
    assert message in refusal("trace")


def test_progress_rises_within_a_file_and_ends_at_the_total():
    data = b"loading\n" * 100_000 + LOG
    seen = []
    read_recordings([write("job.log", data)], progress=lambda *now: seen.append(now))
    assert seen == sorted(seen)
    assert (seen[0], seen[-1]) == ((0, len(data)), (len(data), len(data)))
    assert len(set(seen)) > 3


@pytest.mark.parametrize("form", ["tar", "tar.gz", "tar.xz", "long names", "UTF-16"])
def test_mutated_files_are_read_or_refused(form):
    refused = 0
    for data in mutations(FORMS[form], seed=3, count=60):
        try:
            read_recordings([write("mutant", data)])
        except InputError:
            refused += 1
    assert refused


def test_processes_give_the_same_result_and_the_first_refusal(monkeypatch):
    monkeypatch.setattr(reading, "PARALLEL_BYTES", 1)
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    names = write_ranks()
    assert sizes(read_recordings(["run"])) == SIZES
    slow, quick = write("slow", gz(b"text\n" * 2**21)[:-1]), write("quick", b"")
    assert refusal(slow, quick, *names).startswith("slow is a damaged")


SCRIPT = """
import os, signal, threading, time
from placer.tracing.input import workers

def read(source):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
os.write(1, b"script\\n")
threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
try:
    list(workers.in_processes(read, range(4), 2))
except KeyboardInterrupt:
    print("stopped")
"""


def test_a_script_without_a_main_guard_runs_once_and_stops_on_ctrl_c():
    command = [sys.executable, write("script.py", SCRIPT.encode())]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as script:
        try:
            assert script.stdout.readline() == "script\n"
            children = [int(script.stdout.readline()) for _ in range(2)]
            os.killpg(script.pid, signal.SIGINT)
            assert script.communicate(timeout=60) == ("stopped\n", "")
            for child in children:
                with pytest.raises(ProcessLookupError):
                    os.kill(child, 0)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(script.pid, signal.SIGKILL)


def local_cluster(n_workers):
    return pytest.importorskip("distributed").LocalCluster(
        n_workers=n_workers,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def test_a_dask_cluster():
    write_ranks()
    with local_cluster(2) as cluster:
        address = cluster.scheduler_address
        assert sizes(read_recordings(["run"], scheduler=address)) == SIZES
        assert cluster.scheduler.n_tasks == 8
        assert refusal(write("empty", b""), scheduler=address).startswith("empty is empty")
        unseen = Source("a.log", os.path.abspath("a.log"), 5, named=True)
        with pytest.raises(InputError, match=r"A Dask worker does not see /.*a\.log"):
            list(workers.on_cluster(repr, [unseen], address))
        with pytest.raises(InputError, match=r"failed with .*TypeError.*the same placer"):
            list(workers.on_cluster(int, [Source("", os.path.abspath("empty"), 0, True)], address))


def test_a_cluster_without_workers(monkeypatch):
    monkeypatch.setattr(workers, "WORKER_WAIT_SECONDS", 0.1)
    with local_cluster(0) as cluster:
        assert "no workers" in refusal(write("job.log", LOG), scheduler=cluster.scheduler_address)


def test_an_unreachable_scheduler(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
    assert "No Dask scheduler answers" in refusal(write("job.log", LOG), scheduler=address)


def test_dask_is_not_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "placer[dask]" in refusal(write("job.log", LOG), scheduler="unused")


def test_published_nccl_tests_output_is_named(shared):
    files = list((shared / "data/comm-traces/nccl-tests").iterdir())
    assert files
    assert all("is nccl-tests output" in refusal(file) for file in files)
