import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from placer.cli.main import main, tune_process

tune_process()

settings.register_profile(
    "placer",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("placer")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Public reference files that are kept beside the checkout, not in it."""
    if not SHARED.is_dir():
        pytest.skip("the reference files are not beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def needs():
    """needs(found, "what") skips without an outside program; fails if PLACER_TEST_ALL is set."""

    def check(found, what):
        if not found:
            (pytest.fail if os.environ.get("PLACER_TEST_ALL") else pytest.skip)(f"needs {what}")

    return check


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def placer_cli(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def run(*words):
        arguments = [
            p for word in words for p in (word.split() if isinstance(word, str) else [word])
        ]
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Run(stop.value.code, *capsys.readouterr())

    return run
