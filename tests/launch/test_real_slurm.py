"""The generated scripts under slurmctld and six slurmd, each with two fake GPUs."""

import importlib.util
import json
import re
import shutil

import pytest

from benchmarks.slurm import Sandbox, is_available
from placer.planning.verifying import verify
from tests.launch.plans import SHUFFLED, UNEQUAL
from tests.launch.rig import (
    MPIS,
    SHOW,
    add_hosts,
    expected,
    sbatch,
    seen,
    start_slurm,
    wait_until_idle,
)

WHOLE_HOSTS = ("--partition=train", "--exclusive", "--gres=gpu:2")


@pytest.fixture(scope="module")
def cluster(needs, tmp_path_factory):
    needs(is_available() and shutil.which("slurmd"), "root, slurmctld, slurmd, munge and iproute2")
    with Sandbox(tmp_path_factory.mktemp("slurm")) as sandbox:
        add_hosts(sandbox)
        start_slurm(sandbox)
        yield sandbox


@pytest.fixture
def slurm(cluster):
    cluster.run("scancel", "--user=root")
    cluster.run("scontrol", "update", "NodeName=n[1-6]", "State=RESUME")
    wait_until_idle(cluster)
    return cluster


def in_allocation(slurm, folder, *words):
    return slurm.run("on-host", "n3", "salloc", "--nodes=6", *WHOLE_HOSTS, *words, cwd=folder)


def slots_of(folder):
    saved = json.loads((folder / "plan.json").read_text())
    return [(slot["host"], slot["gpus"]) for slot in saved["placement"]]


def test_job_sbatch_holds_the_hosts_and_spares_after_a_move(slurm, save_plan, tmp_path):
    command = f"{SHOW}; echo holding $SLURM_JOB_NODELIST"
    save_plan(SHUFFLED, tmp_path / "old", spares=("n4",), partition="train", command=command)
    (tmp_path / "old").rename(tmp_path / "it's moved")
    output = sbatch(slurm, tmp_path, "it's moved/job.sbatch")
    assert seen(output) == expected(SHUFFLED), output
    assert output.count("holding n[1-2,4-6]\n") == 8


def test_job_sbatch_with_torchrun(slurm, needs, save_plan, tmp_path):
    needs(importlib.util.find_spec("torch"), "PyTorch")
    save_plan(UNEQUAL, tmp_path, partition="train")
    launcher = "--export=ALL,PLACER_LAUNCHER=srun-torchrun"
    output = sbatch(slurm, tmp_path, launcher, "job.sbatch", "sh", "probe.sh", "sh", "-c", SHOW)
    assert seen(output) == expected(UNEQUAL), output
    assert verify(tmp_path, tmp_path / "job.log").ok


def test_replan_sbatch_plans_on_the_hosts_that_it_gets(slurm, save_plan, tmp_path):
    save_plan([("n5", (0, 1)), ("n1", (0, 1))], tmp_path, partition="train")
    output = sbatch(slurm, tmp_path, "--exclude=n[1,2,3,5]", "replan.sbatch", "sh", "-c", SHOW)
    (replanned,) = tmp_path.glob("job-*")
    assert {host for host, _ in slots_of(replanned)} == {"n4", "n6"}
    assert seen(output) == expected(slots_of(replanned)), output


def test_each_rank_verifies_itself_under_srun(slurm, save_plan, tmp_path):
    save_plan(UNEQUAL, tmp_path)
    run = in_allocation(slurm, tmp_path, "sh", "srun.sh", "placer", "verify", "plan.json")
    assert run.returncode == 0, run.stderr
    assert sorted(run.stdout.splitlines()) == [
        "[placer rank=0 host=n4 gpu=1] as planned",
        "[placer rank=1 host=n2 gpu=1] as planned",
        "[placer rank=2 host=n2 gpu=0] as planned",
    ]


@pytest.mark.parametrize(("script", "program"), MPIS)
def test_mpi_keeps_the_order_inside_an_allocation(
    slurm, needs, save_plan, tmp_path, script, program
):
    needs(shutil.which(program), program)
    save_plan(SHUFFLED, tmp_path)
    task = ("sh", script, "sh", "probe.sh", "sh", "-c", SHOW)
    run = in_allocation(slurm, tmp_path, "env", f"PLACER_MPIRUN={program}", *task)
    assert seen(run.stdout) == expected(SHUFFLED), run.stderr
    (tmp_path / "log").write_text(run.stdout)
    assert verify(tmp_path, tmp_path / "log").ok


def test_verify_fails_when_srun_sorts_the_hosts(slurm, save_plan, tmp_path):
    save_plan(SHUFFLED, tmp_path)
    srun = "srun --nodes=4 --nodelist=n5,n1,n6,n2 --ntasks-per-node=2 --ntasks=8"
    run = in_allocation(slurm, tmp_path, "sh", "-c", f"{srun} sh probe.sh | placer verify . --json")
    assert run.returncode == 4, run.stderr
    # n1, n2, n5, n6 is not the planned host in any position.
    faults = [(fault["rank"], fault["kind"]) for fault in json.loads(run.stdout)["faults"]]
    assert faults == [(rank, "wrong-host") for rank in range(8)]


DAY = f"""
set -e
launch() {{
  sh $1/srun.sh sh $1/probe.sh sh -c '{SHOW}' >$1.log
  placer verify $1 $1.log
}}
placer plan --traffic ring.csv --fabric slurm --available slurm --qps 4 --spares 2 \\
  --out first
launch first
lost=$(sed -n '1p;3p' first/hosts.txt | paste -sd,)
scontrol update NodeName=$lost State=DOWN Reason=lost
placer repair first/plan.json --failed $lost --out second
sh first/srun.sh true || echo "stale plan: exit $?"
launch second
placer verify first second.log || echo "old plan: exit $?"
"""


def test_a_day_of_plan_launch_loss_repair_and_restart(slurm, tmp_path):
    ring = "".join(f"{rank},{(rank + 1) % 8},1000000\n" for rank in range(8))
    (tmp_path / "ring.csv").write_text(f"src,dst,bytes\n{ring}")
    run = in_allocation(slurm, tmp_path, "--no-kill", "sh", "-c", DAY)
    assert run.returncode == 0, run.stdout + run.stderr
    first, second = slots_of(tmp_path / "first"), slots_of(tmp_path / "second")
    assert seen((tmp_path / "first.log").read_text()) == expected(first)
    assert seen((tmp_path / "second.log").read_text()) == expected(second)
    assert (second[1], second[3]) == (first[1], first[3])
    assert len({host for host, _ in first + second}) == 6
    assert re.findall(r"As planned: (\d) of 8", run.stdout) == ["8", "8", "4"]
    assert "old plan: exit 4" in run.stdout
    assert "stale plan: exit 2" in run.stdout
    assert f"This plan needs {first[0][0]}, {first[2][0]}, which" in run.stderr
