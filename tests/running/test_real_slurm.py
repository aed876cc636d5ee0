"""`placer run` in batch scripts, under slurmctld and six slurmd with two fake GPUs each."""

import importlib.util
import re
import shutil
import sysconfig
import time
from pathlib import Path

import pytest

import placer
from benchmarks.slurm import Sandbox, is_available
from tests.launch.rig import add_hosts, leaf_changes, sbatch, start_slurm, wait_until_idle

# Two hosts make a stage, and gradients outweigh activations, so each stage belongs under one leaf.
MEGATRON = """\
#!/bin/bash
#SBATCH --nodes=4 --nodelist=n[1-4] --partition=train --gres=gpu:2 --exclusive {header}
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
GPT_ARGS=(
  --num-layers 8 --hidden-size 2048 --num-attention-heads 16 --seq-length 512
  --tensor-model-parallel-size 2 --pipeline-model-parallel-size 2
  --micro-batch-size 1 --global-batch-size 8
)
{launch} pretrain_gpt.py "${{GPT_ARGS[@]}}"
"""
PRETRAIN = """\
import os, socket
names = "RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"
rank = next(os.environ[name] for name in names if name in os.environ)
os.write(1, f"seen {rank} {socket.gethostname()} {os.environ.get('MASTER_ADDR')}\\n".encode())
"""
SITE = sysconfig.get_path("purelib")
# Stands in for pyxis: its tasks see the script, but neither placer nor the attempt's folder.
PYXIS = f"""\
#!/bin/bash
if [ "$1" = --help ]; then
  srun --help
  echo "      --container-image=[USER@][REGISTRY#]IMAGE[:TAG]|PATH"
  echo "      --no-container-mount-home [pyxis] do not bind mount your home directory"
  exit
fi
[ "$1 $2 $3" = "--container-image x.sqsh --no-container-mount-home" ] || exit 9
shift 3
while [[ $1 == -* ]]; do flags+=("$1"); shift; done
exec srun "${{flags[@]}}" unshare --mount sh -ec '
  for folder in placer-runs {Path(placer.__file__).parent} {SITE}/placer-*.dist-info; do
    mount -t tmpfs none $folder
  done
  exec "$@"' sh "$@"
"""
TORCHRUN = "torchrun --nnodes 4 --nproc_per_node 2"
C10D = f"{TORCHRUN} --rdzv_backend c10d --rdzv_endpoint $MASTER_ADDR:29400"
STATIC = "--node_rank $SLURM_NODEID --master_addr $MASTER_ADDR"
LINES = {
    "srun": ("--ntasks-per-node=2", "srun -l --cpu-bind=none python"),
    "c10d in a container": (
        "",
        f"./srun --container-image x.sqsh --no-container-mount-home {C10D}",
    ),
    "static": ("", f"srun bash -c 'exec {TORCHRUN} {STATIC} \"$@\"' bash"),
    "mpirun": ("--ntasks-per-node=2", "mpirun.openmpi -np 8 --bind-to none -x MASTER_ADDR python"),
}


@pytest.fixture(scope="module")
def cluster(needs, tmp_path_factory):
    needs(is_available() and shutil.which("slurmd"), "root, slurmctld, slurmd, munge and iproute2")
    needs(importlib.util.find_spec("torch") and shutil.which("mpirun.openmpi"), "torch, Open MPI")
    with Sandbox(tmp_path_factory.mktemp("slurm")) as sandbox:
        add_hosts(sandbox)
        start_slurm(sandbox)
        yield sandbox


@pytest.fixture
def slurm(cluster, tmp_path):
    wait_until_idle(cluster)
    (tmp_path / "pretrain_gpt.py").write_text(PRETRAIN)
    (tmp_path / "srun").write_text(PYXIS)
    (tmp_path / "srun").chmod(0o755)
    return cluster


def submit(slurm, folder, header, launch, *flags):
    (folder / "job.sbatch").write_text(MEGATRON.format(header=header, launch=launch))
    return sbatch(slurm, folder, *flags, "job.sbatch")


def hosts_by_rank(log):
    return [host for _, host in sorted(re.findall(r"seen (\d) (\S+)", log))]


def check(log, attempt):
    seen = hosts_by_rank(log)
    assert seen == [host for host in placer.load_plan(attempt).placement.hosts for _ in "01"], log
    assert leaf_changes(seen[:4]) == leaf_changes(seen[4:]) == 0
    assert len(re.findall("placer: reordered 4 hosts", log)) == log.count("placer: ") == 1, log


@pytest.mark.parametrize(("header", "launch"), LINES.values(), ids=LINES)
def test_three_more_words_put_each_stage_under_one_leaf(slurm, tmp_path, header, launch):
    log = submit(slurm, tmp_path, header, f"placer run -- {launch}")
    check(log, *tmp_path.glob("placer-runs/*"))
    assert hosts_by_rank(log)[0] == "n1"
    if "c10d" not in launch:
        assert log.count(" n1\n") == 8, "the script's MASTER_ADDR is still rank 0's host"


def test_without_them_the_stages_cross_the_spine(slurm, tmp_path):
    log = submit(slurm, tmp_path, *LINES["srun"])
    assert hosts_by_rank(log) == ["n1", "n1", "n2", "n2", "n3", "n3", "n4", "n4"]


def test_a_requeued_job_is_planned_again_beside_its_first_attempt(slurm, tmp_path):
    header, launch = LINES["srun"]
    requeue = """
    echo ended; [ "$SLURM_RESTART_COUNT" ] || { touch ran; sleep 100; }; :"""
    script = MEGATRON.format(header=header, launch=f"placer run -- {launch}") + requeue
    (tmp_path / "job.sbatch").write_text(script)
    flags = "--parsable", "--requeue", "--open-mode=append", "--output=job.log"
    job = slurm.run("sbatch", *flags, "job.sbatch", cwd=tmp_path).stdout.strip()
    slurm.wait_for((tmp_path / "ran").exists, "slurmctld")
    first = (tmp_path / f"placer-runs/{job}.0/plan.json").read_bytes()
    slurm.run("scontrol", "requeuehold", job).check_returncode()
    state = ("squeue", "--noheader", "--format=%t", f"--jobs={job}")
    slurm.wait_for(lambda: slurm.run(*state).stdout == "PD\n", "slurmctld")
    time.sleep(2)  # slurmd refuses a launch from the second in which it revoked the last one
    for change in ("ReqNodeList=n[3-6]", "StartTime=now"):
        slurm.run("scontrol", "update", f"JobId={job}", change).check_returncode()
    slurm.run("scontrol", "release", job).check_returncode()
    slurm.wait_for(lambda: not slurm.run(*state).stdout, "slurmctld")
    before, after, _ = (tmp_path / "job.log").read_text().split("ended\n")
    check(before, tmp_path / f"placer-runs/{job}.0")
    check(after, tmp_path / f"placer-runs/{job}.1")
    assert set(hosts_by_rank(after)) == {"n3", "n4", "n5", "n6"}
    assert (tmp_path / f"placer-runs/{job}.0/plan.json").read_bytes() == first
