"""Progress in a log, where there is no spinner."""

import sys
import threading

from placer.cli import output
from placer.progress import announce


def test_what_the_library_announces_is_logged(capsys, monkeypatch):
    monkeypatch.setattr(output, "_QUIET_SECONDS", -1)
    with output.progress():
        announce("Halfway")
    announce("Afterwards")
    assert capsys.readouterr().err == "Halfway\n"


def test_a_stage_that_says_nothing_is_named_again_and_again(monkeypatch):
    lines, enough = [], threading.Event()

    class Log:
        def isatty(self):
            return False

        def flush(self):
            if len(lines) >= 3:
                enough.set()

        def write(self, text):
            lines.extend(filter(None, text.splitlines()))

    monkeypatch.setattr(output, "_LONGEST_SILENCE", 0.01)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", Log())
        with output.progress() as progress:
            progress("Fitting")
            lines.clear()
            assert enough.wait(60)
    assert lines[-1].startswith("Fitting (running for ")


def test_estimate_says_what_it_is_doing(placer_cli, monkeypatch):
    monkeypatch.setattr(output, "_QUIET_SECONDS", -1)
    assert "Fitting the job" in placer_cli("estimate --model llama-8b --gpus 16").err
