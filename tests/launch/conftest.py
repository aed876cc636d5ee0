from dataclasses import replace

import pytest

import placer
from placer.launch.settings import Launch
from tests import builders
from tests.launch.plans import one_leaf, place


@pytest.fixture(scope="session")
def save_plan():
    """save_plan(slots, folder) saves a whole plan with this placement on hosts n1 to n6."""
    fabric = one_leaf("n[1-6]", gpus=2)

    def save(slots, folder, spares=(), **launch):
        placement = place(fabric, slots)
        plan = placer.plan(builders.table([(0, placement.ranks - 1, 1)]), fabric)
        replace(plan, placement=placement, spares=spares, launch=Launch(**launch)).save(folder)
        return folder

    return save


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a shell script on the path; by default it prints its arguments, one a line."""
    tools = tmp_path / "bin"
    tools.mkdir()
    monkeypatch.setenv("PATH", str(tools), prepend=":")

    def add(name, body='printf "%s\\n" "$@"'):
        (tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (tools / name).chmod(0o755)

    return add
