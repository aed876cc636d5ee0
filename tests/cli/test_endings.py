"""How the program ends when its streams, its memory or its user give out."""

import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

from placer import InputError

PLAN = "plan --model llama-8b --gpus 16 --tp 2 --pp 1"
# Progress lines start at once, as they do in a long search.
_TALKATIVE = "import placer.cli.output as o; o._QUIET_SECONDS = -1"
_CTRL_C_IN_IMPORT = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def hook(event, arguments):
    if event == "import" and arguments[0] == "{}":
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            {}
sys.addaudithook(hook)
"""


def program(folder, prelude, words):
    code = f"{prelude}\nfrom placer.cli.main import main; main()"
    command = ["sh", "-c", f'exec "$0" -c "$1" {words}', sys.executable, code]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("streams", "code", "said"),
    [(">&- 2>/dev/full", 0, ""), ("--json >/dev/full", 1, "Cannot write standard output")],
)
def test_a_stream_that_fails_loses_no_plan(tmp_path, streams, code, said):
    run = program(tmp_path, _TALKATIVE, f"{PLAN} {streams}")
    assert (run.returncode, "Traceback" in run.stderr, said in run.stderr) == (code, False, True)
    assert (tmp_path / "placement/hosts.txt").read_text().count("\n") == 2


@pytest.mark.parametrize(
    ("module", "then"),
    [("typer", "raise"), ("pydantic", "raise ImportError from None"), ("pydantic", "pass")],
)
def test_ctrl_c_during_start_up_exits_130_whatever_a_library_makes_of_it(tmp_path, module, then):
    run = program(tmp_path, _CTRL_C_IN_IMPORT.format(module, then), "models")
    assert (run.returncode, run.stderr) == (130, "")


def _as_a_reader_reports_it(*_):
    try:
        raise pa.ArrowMemoryError("malloc of size 64 failed")
    except pa.ArrowException:
        raise InputError("The file is damaged.") from None


@pytest.mark.parametrize(
    "fail",
    [lambda *_: bytearray(2**62), _as_a_reader_reports_it],
    ids=["python", "arrow"],
)
def test_lack_of_memory_in_a_worker_thread_is_one_sentence(placer_cli, monkeypatch, fail):
    monkeypatch.setattr("placer.solve.solver.Solver._search_fully", fail)
    run = placer_cli(PLAN)
    assert (run.code, run.out, list(Path().iterdir())) == (1, "", [])
    assert run.err.splitlines()[-1].startswith("Error: placer ran out of memory")
