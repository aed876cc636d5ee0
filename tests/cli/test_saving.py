"""Which files a command replaces."""

import json
import os
import shutil
import stat
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

import placer
from placer.planning import planner
from tests.launch.plans import shell

pytestmark = pytest.mark.usefixtures("few_samples")

JOB = "--model llama-8b --gpus 16 --tp 2 --pp 1 --hosts 8"
V1 = Path(__file__).parents[1] / "data/v1"
ACCOUNT, DEBUG = "#SBATCH --account=lab\n", "export NCCL_DEBUG=INFO\n"


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def edit(folder):
    batch, settings = Path(folder, "job.sbatch"), Path(folder, "nccl.env")
    batch.write_text(batch.read_text().replace("set -e\n", f"{ACCOUNT}set -e\n"))
    settings.write_text(settings.read_text() + DEBUG)


def never(*_, **__):
    pytest.fail("the search began")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("fabric cabling fat-tree --gpus 16 --out t.csv", "t.csv"),
        ("fabric import fat-tree --gpus 16", "fabric.toml"),
        ("fabric size --gpus 16 --out f.toml", "f.toml"),
        (f"traffic {JOB} --out t.parquet", "t.parquet"),
        (f"compare {JOB} --fabric fat-tree --out t.csv", "t.csv"),
        (f"calibrate {JOB} --step-seconds 5", "calibration.toml"),
        ("replay synthetic --jobs 3 --policy spread --out .", "outcomes.parquet"),
        (f"plan {JOB} --out .", "hosts.txt"),
        ("report v1.json", "report.html"),
    ],
)
def test_only_placers_own_unedited_output_is_replaced_unasked(placer_cli, command, name):
    shutil.copy(V1 / "plan-table.json", "v1.json")
    path = Path(name)
    path.write_text('format = "placer-fabric"\n')
    path.chmod(0o640)
    assert (placer_cli(command).code, path.read_text()) == (2, 'format = "placer-fabric"\n')
    assert (placer_cli(command, "--force").code, placer_cli(command).code) == (0, 0)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.write_bytes(path.read_bytes() + b"\n")
    before, run = contents("."), placer_cli(command)
    assert (run.code, contents(".")) == (2, before)
    assert f"{name} was changed" in run.err


def test_an_input_and_another_kind_of_output_are_not_replaced(placer_cli):
    placer_cli(f"traffic {JOB} --out t.csv")
    placer_cli(f"plan {JOB}")
    os.symlink("t.csv", "link.csv")
    for command, words in [
        ("traffic --traffic link.csv --out t.csv", "is an input"),
        (f"plan {JOB} --background placement", "is an input"),
        (f"plan {JOB} --available placement/hosts.txt", "is an input"),
        ("fabric cabling fat-tree --out t.csv", "is not an earlier cabling table"),
    ]:
        run = placer_cli(command)
        assert (run.code, words in run.err) == (2, True), run.err
    assert placer_cli(f"traffic {JOB} --out link.csv").code == 0
    assert Path("link.csv").is_symlink()


def test_edits_follow_a_job_through_its_repairs(placer_cli):
    placer_cli(f"plan {JOB} --available gpu[0000-0004] --spares 3")
    edit("placement")
    Path("placement/nccl.env").chmod(0o600)
    for source, out in [("placement", "placement"), ("placement", "b"), ("b", "c")]:
        failed = placer.load_plan(source).placement.hosts[0]
        assert placer_cli("repair", source, "--failed", failed, "--out", out).code == 0
        batch = Path(out, "job.sbatch").read_text()
        assert batch.partition("set -e")[0].count(ACCOUNT) == batch.count("--nodelist") == 1
        assert f"--nodes={2 + len(placer.load_plan(out).spares)}\n" in batch
        assert Path(out, "nccl.env").read_text().count(DEBUG) == 1
        assert stat.S_IMODE(Path(out, "nccl.env").stat().st_mode) == 0o600


def test_a_repair_takes_only_the_edits_of_its_own_job(placer_cli, caplog):
    def repair(source):
        failed = placer.load_plan(source).placement.hosts[0]
        return placer_cli("repair", source, "--failed", failed, "--out", "repaired")

    for name in "ab":
        placer_cli(f"plan {JOB} --spares 1 --out {name}")
    edit("a")
    assert repair("a").code == repair("b").code == 0
    assert DEBUG not in Path("repaired/nccl.env").read_text()
    edit("repaired")
    assert "nccl.env was changed" in repair("a").err
    Path("b/.placer-files").unlink()
    shutil.rmtree("repaired")
    assert repair("b").code == 0
    assert "b/nccl.env; copy any edits yourself" in caplog.text


def test_flags_given_since_win_over_edits_and_excluded_hosts_add_up(placer_cli):
    Path("topology.conf").write_text("SwitchName=s Nodes=n[1-4]\n")
    plan = "plan --model llama-8b --gpus 16 --fabric topology.conf --spares 1"
    placer_cli(plan)
    batch = Path("placement/replan.sbatch")
    batch.write_text(batch.read_text().replace("set -e", "#SBATCH -p old\n#SBATCH -x n9\nset -e"))
    placer_cli(plan, "--partition new")
    failed = placer.load_plan("placement").placement.hosts[0]
    assert placer_cli("repair placement --out placement --failed", failed).code == 0
    lines = [x for x in batch.read_text().splitlines() if x.startswith("#SBATCH -")]
    assert lines[-2:] == ["#SBATCH --partition=new", f"#SBATCH --exclude={failed},n9"]
    assert len(lines) == 6


def test_an_edited_variable_wins_over_the_new_plans(placer_cli):
    name, settings = "NCCL_IB_QPS_PER_CONNECTION", Path("placement/nccl.env")
    placer_cli(f"plan {JOB} --qps 2")
    settings.write_text(settings.read_text().replace(f"export {name}=2", f"export {name}=7"))
    placer_cli(f"plan {JOB} --qps 4")
    assert shell("sh", "-c", f'. {settings}; echo "${name}"').stdout == "7\n"


def test_refusals_come_before_the_search(placer_cli, monkeypatch):
    placer_cli(f"plan {JOB} --out plans/a")
    batch = Path("plans/a/job.sbatch")
    batch.write_text(batch.read_text().replace("--nodes=2", "--nodes=3"))
    Path("q.csv").write_text("name,model,gpus\na,llama-8b,8\n")
    monkeypatch.setattr("placer.planning.queue.joint.plan_jobs", never)
    monkeypatch.setattr(planner, "make_plan", never)
    for command in (f"plan {JOB} --out plans/a", "plan --jobs q.csv --out plans"):
        assert "job.sbatch was changed" in placer_cli(command).err
    monkeypatch.setattr(os, "access", lambda _, mode: not mode & os.W_OK)  # root may write
    for command in (f"plan {JOB} --out new/er", "plan --jobs q.csv"):
        assert "Cannot write" in placer_cli(command).err


def test_a_folder_of_the_first_release_is_replaced_and_kept(placer_cli):
    os.mkdir("placement")
    shutil.copy(V1 / "plan-model.json", "placement/plan.json")
    for name in json.loads(Path("placement/plan.json").read_text())["files"]:
        Path("placement", name).write_text(f"edited {name}")
    before = contents("placement")
    assert [placer_cli(f"plan {JOB}").code for _ in range(2)] == [0, 0]
    (backup,) = Path("placement").glob("*.tar")
    with tarfile.open(backup) as kept:
        assert {x.name: kept.extractfile(x).read() for x in kept} == before


def test_equal_runs_write_equal_plans_even_to_a_name_that_is_not_utf_8(placer_cli):
    out = Path(os.fsdecode(b"caf\xe9"))
    assert [placer_cli(f"plan {JOB} --json --out", out).code for _ in range(2)] == [0, 0]
    assert (out / "plan.json").read_bytes() == (out / "previous-plan.json").read_bytes()
    assert b"caf\xe9" in (out / "job.sbatch").read_bytes()


def test_a_job_that_left_the_queue_is_withdrawn_unless_it_runs(placer_cli):
    def plan(names, flags=""):
        rows = "".join(f"{name},llama-8b,8\n" for name in names)
        Path("q.csv").write_text(f"name,model,gpus\n{rows}")
        assert placer_cli("plan --jobs q.csv --hosts 2", flags).code == 0
        return sorted(path.parent.name for path in Path("placement").glob("*/srun.sh"))

    plan("ab")
    edit("placement/b")
    Path("placement/b/nccl.env").chmod(0o600)
    assert plan("c", "--background placement/a") == ["a", "c"]
    assert stat.S_IMODE(Path("placement/b/placer-backup-1.tar").stat().st_mode) == 0o600
    with tarfile.open("placement/b/placer-backup-1.tar") as kept:
        assert ACCOUNT.encode() in kept.extractfile("job.sbatch").read()
    assert plan("c") == ["c"]


@pytest.mark.parametrize(
    ("factor", "flags", "is_kept"), [(2, "", True), (0.5, "", False), (2, "--seq-len 4096", False)]
)
def test_an_interrupted_search_spares_a_better_plan_of_its_problem(
    placer_cli, monkeypatch, factor, flags, is_kept
):
    placer_cli(f"plan {JOB}")
    before, whole = contents("placement"), planner.make_plan

    def cut_short(*arguments, **options):
        plan = whole(*arguments, **options)
        score = plan.score.model_copy(update={"step_seconds": plan.score.step_seconds * factor})
        solver = plan.solver.model_copy(update={"ended_by": "interrupt"})
        return replace(plan, score=score, solver=solver)

    monkeypatch.setattr(planner, "make_plan", cut_short)
    assert placer_cli(f"plan {JOB} {flags}").code == 130
    assert (contents("placement") == before) == is_kept
