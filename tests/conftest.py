import functools
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import typer.main
from hypothesis import HealthCheck, settings
from threadpoolctl import ThreadpoolController

from placer import blas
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


@pytest.fixture(scope="session", autouse=True)
def _start_up_once():
    """Keep two results that a real run computes once, and tests would on every call."""
    # Only an import can load another BLAS.
    libraries = functools.lru_cache(1)(lambda _modules: ThreadpoolController())

    def threadpool_limits(limits, user_api):
        return libraries(len(sys.modules)).limit(limits=limits, user_api=user_api)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blas, "threadpool_limits", threadpool_limits)
        patch.setattr(typer.main, "get_command", functools.cache(typer.main.get_command))
        yield


@pytest.fixture(scope="module")
def few_samples():
    """Cap the default ECMP samples, thousands for a small job, in a module on other matters."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("placer.score.links.ecmp._MOST_SAMPLES", 100)
        yield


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
