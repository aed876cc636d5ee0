"""The manual's examples do what their pages say. test_commands.py only sees that they run."""

from pathlib import Path

import pytest

from tests.cli.test_faults import hosts
from tests.docs.pages import blocks


def run_first_block(placer_cli, page):
    runs = [placer_cli(line.removeprefix("placer")) for line in blocks(page, "sh")[0].splitlines()]
    assert {run.code for run in runs} == {0}
    return runs


def test_the_python_example_scores_its_own_plan_alike(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks("docs/python.md", "python")[0], names)
    assert len(names["plan"].placement.hosts) == 256 // 8
    assert (names["check"].score, names["check"].violations) == (names["plan"].score, ())


@pytest.mark.parametrize("at", [0, 1])
def test_the_readme_shows_the_degrees_and_times_that_its_commands_print(placer_cli, at):
    printed = placer_cli(blocks("README.md", "sh")[at + 1].removeprefix("placer")).out
    assert blocks("README.md", "text")[at].splitlines()[:5] == printed.splitlines()[:5]


def test_the_repair_drops_the_failed_hosts(placer_cli):
    run_first_block(placer_cli, "docs/repair.md")
    assert not {"gpu0007", "gpu0100"} & hosts("repaired")


def test_a_job_keeps_off_its_backgrounds_hosts(placer_cli):
    run_first_block(placer_cli, "docs/faults.md")
    assert not hosts("first") & hosts("second")


def test_the_queue_is_placed(placer_cli):
    Path("queue.csv").write_text(blocks("docs/queue.md", "csv")[0])
    (run,) = run_first_block(placer_cli, "docs/queue.md")
    assert run.out.startswith("Placed 3 of 3 jobs together")
