"""The manual's examples do what their pages say. test_commands.py only sees that they run."""

from pathlib import Path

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


def test_the_headline_chooses_the_degrees_that_the_readme_shows(placer_cli):
    printed = placer_cli("plan --model llama-70b --gpus 3072").out.splitlines()
    assert blocks("README.md", "text")[0].splitlines()[:2] == printed[:2]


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
