import errno
import itertools
import os
import signal
import sys
import threading

import pytest

import placer
from benchmarks import racing
from placer.files import locking
from placer.files.atomic import transaction
from tests import builders

OLD = {"a": b"old a", "gone": b"old", "job/c": b"old c", "notes": b"mine"}
CHANGES = {"a": b"new a", "b": b"new b", "gone": None, "job/c": b"new c"}
NEW = {"a": b"new a", "b": b"new b", "job/c": b"new c", "notes": b"mine"}
forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def filled(folder):
    (folder / "job").mkdir(parents=True)
    for name, content in OLD.items():
        (folder / name).write_bytes(content)
    return folder


def write(folder):
    with transaction(folder, [folder / "job"]) as files:
        files.commit({folder / name: content for name, content in CHANGES.items()}, {})


def contents(folder):
    paths = (*folder.glob("[!.]*"), *folder.glob("job/[!.]*"))
    return {str(x.relative_to(folder)): x.read_bytes() for x in paths if x.is_file()}


def is_tidy(folder):
    return not any(x.is_symlink() or x.name.startswith(".") for x in folder.rglob("*"))


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def signalled(folder, number, step):
    """Whether a writer got as far as this rename, where it is sent the signal."""
    if not (child := os.fork()):
        steps = itertools.count()
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        sys.addaudithook(
            lambda event, _: event == "os.rename" and next(steps) == step and os.kill(pid, number)
        )
        try:
            pid = os.getpid()
            write(folder)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


@forks
def test_a_kill_at_any_step_leaves_old_or_new_even_in_a_folder_that_is_then_moved(tmp_path):
    outcomes = []
    while signalled(folder := filled(tmp_path / "plan"), signal.SIGKILL, len(outcomes)):
        moved = folder.rename(tmp_path / str(len(outcomes)))
        outcomes.append(contents(moved))
        with transaction(moved, [moved / "job"]):
            assert contents(moved) == outcomes[-1]
        assert is_tidy(moved)
    turn = outcomes.index(NEW)
    assert outcomes == [OLD] * turn + [NEW] * (len(outcomes) - turn)
    assert turn > len(CHANGES)


@forks
def test_a_hangup_waits_for_the_end(tmp_path):
    assert signalled(filled(tmp_path), signal.SIGHUP, 5)
    assert (contents(tmp_path), is_tidy(tmp_path)) == (NEW, True)


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize("step", range(4))
def test_a_full_disk_leaves_the_old_files(tmp_path, monkeypatch, step, has_links):
    filled(tmp_path)
    real, steps = os.replace, itertools.count()
    for name in () if has_links else ("symlink", "link"):
        monkeypatch.setattr(os, name, failing(errno.EPERM))
    monkeypatch.setattr(
        os, "replace", lambda *x: (failing(errno.ENOSPC) if next(steps) == step else real)(*x)
    )
    with pytest.raises(OSError, match="No space"):
        write(tmp_path)
    assert (contents(tmp_path), is_tidy(tmp_path)) == (OLD, True)
    write(tmp_path)
    assert (contents(tmp_path), is_tidy(tmp_path)) == (NEW, True)


def test_a_writer_that_stalls_loses_the_lock_and_then_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(locking, "STALE_SECONDS", 0.05)
    with transaction(filled(tmp_path)) as stalled:
        other = threading.Thread(target=write, args=[tmp_path])
        other.start()
        other.join()
        with pytest.raises(FileNotFoundError):
            stalled.commit({tmp_path / "a": b"late"}, {})
    assert (contents(tmp_path), is_tidy(tmp_path)) == (NEW, True)


@forks
def test_racing_writers_and_kills_leave_a_whole_plan(tmp_path):
    fabric = placer.load_fabric(hosts=4)
    plans = [placer.plan(builders.table([(0, last, 1)]), fabric) for last in (7, 15, 23)]
    counts = racing.race(plans, tmp_path / "plan", rounds=12, seed=0)
    assert counts["old"] + counts["new"] == 12
    assert counts["SIGKILL"]
    faults = "failed", "finished, but lost", "scratch left after one more save"
    assert not any(counts[fault] for fault in faults)
