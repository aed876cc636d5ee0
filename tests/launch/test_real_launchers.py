"""The generated scripts under Open MPI, MPICH, torchrun and DeepSpeed."""

import importlib.util
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.slurm import Sandbox, has_sandbox
from placer.planning.verifying import verify
from tests.launch.plans import SHUFFLED, UNEQUAL
from tests.launch.rig import ALL_REDUCE, MPIS, SHOW, add_hosts, expected, seen

AWKWARD = """it's "$HOME" %h *"""
DOLLARS = "$$ $local_rank ${local_rank} $\n"


@pytest.fixture(scope="module")
def hosts(needs, tmp_path_factory):
    needs(has_sandbox(), "root, namespaces and iproute2")
    with Sandbox(tmp_path_factory.mktemp("hosts")) as sandbox:
        add_hosts(sandbox)
        yield sandbox


def check(output, folder, slots, **settings):
    assert seen(output) == expected(slots, **settings), output
    (folder / "log").write_text(output)
    assert verify(folder, folder / "log").faults == []


@pytest.mark.parametrize("slots", [SHUFFLED, UNEQUAL], ids=["shuffled", "unequal"])
@pytest.mark.parametrize(("script", "program"), MPIS)
def test_mpi(hosts, needs, save_plan, tmp_path, script, program, slots):
    needs(shutil.which(program), program)
    folder = save_plan(slots, tmp_path / "a plan")
    # Launched from a host in mid-file, with what a batch script there would have set.
    stale = ("SLURMD_NODENAME=n2", "RANK=0", "LOCAL_RANK=0", "MASTER_ADDR=n2")
    task = ("sh", f"{folder}/probe.sh", "sh", "-c", SHOW)
    launch = ("on-host", "n2", "sh", f"{folder}/{script}", *task)
    run = hosts.run(f"PLACER_MPIRUN={program}", *stale, *launch)
    check(run.stdout + run.stderr, folder, slots)


@pytest.mark.parametrize(("script", "program"), MPIS)
def test_every_mpi_rank_gets_the_users_settings(hosts, needs, save_plan, tmp_path, script, program):
    needs(shutil.which(program), program)
    folder = save_plan(UNEQUAL, tmp_path)
    own = ("NCCL_DEBUG=a b", "CUDA_DEVICE_MAX_CONNECTIONS=1", "LD_LIBRARY_PATH=/opt/x")
    task = ("sh", "-c", 'echo "has $NCCL_DEBUG $CUDA_DEVICE_MAX_CONNECTIONS $LD_LIBRARY_PATH."')
    launch = ("on-host", "n2", "sh", f"{folder}/{script}", *task)
    run = hosts.run(f"PLACER_MPIRUN={program}", *own, *launch)
    assert run.stdout.count("has a b 1 /opt/x") == 3, run.stdout + run.stderr


@pytest.mark.parametrize(("script", "program"), MPIS)
def test_remote_ranks_refuse_a_plan_that_changed_during_the_launch(
    hosts, needs, save_plan, tmp_path, script, program
):
    needs(shutil.which(program), program)
    folder, other = save_plan(UNEQUAL, tmp_path / "a"), save_plan(SHUFFLED, tmp_path / "b")
    late = tmp_path / "late"
    late.write_text(f'#!/bin/sh\ncp {other}/rank.sh {folder}/rank.sh\nexec {program} "$@"\n')
    late.chmod(0o755)
    run = hosts.run(f"PLACER_MPIRUN={late}", "on-host", "n6", "sh", f"{folder}/{script}", "true")
    assert "changed during the launch" in run.stderr


def test_verify_catches_open_mpi_moving_its_own_host_first(hosts, needs, save_plan, tmp_path):
    needs(shutil.which("mpirun.openmpi"), "Open MPI")
    folder = save_plan([("n5", (0, 1)), ("n1", (0, 1)), ("n6", (0, 1))], tmp_path)
    launch = ("mpirun.openmpi", "--bind-to", "none", "--hostfile", "deepspeed.hostfile")
    run = hosts.run("on-host", "n1", *launch, "sh", "probe.sh", cwd=folder)
    (folder / "log").write_text(run.stdout)
    faults = verify(folder, folder / "log").faults
    assert [fault[:2] for fault in faults] == [(rank, "wrong-host") for rank in range(4)]


def test_torchrun_alone_reduces_over_gloo(hosts, needs, save_plan, tmp_path):
    needs(importlib.util.find_spec("torch"), "PyTorch")
    folder = save_plan(UNEQUAL, tmp_path, master_port=29511)
    task = (
        "sh",
        "probe.sh",
        "sh",
        "-c",
        f'{SHOW}; echo "<$1>"; exec python -c "$0"',
        ALL_REDUCE,
        DOLLARS,
    )

    def start(host):
        return hosts.run("on-host", host, "sh", "torchrun.sh", *task, cwd=folder)

    with ThreadPoolExecutor() as pool:
        output = "".join(run.stdout + run.stderr for run in pool.map(start, ["n2", "n4"]))
    check(output, folder, UNEQUAL, port=29511)
    assert output.count(f"total={1 + 2 + 3}\n") == 3
    assert output.count(f"<{DOLLARS}>") == 3


def test_deepspeed_keeps_hosts_gpus_and_arguments(hosts, needs, save_plan, tmp_path):
    needs(importlib.util.find_spec("deepspeed") and shutil.which("pdsh"), "DeepSpeed and pdsh")
    slots = [("n5", (0, 1)), ("n1", (1, 0))]
    folder = save_plan(slots, tmp_path)
    task = ("sh", "probe.sh", "sh", "-c", f'{SHOW}; echo "<$0>"', AWKWARD)
    run = hosts.run("on-host", "n1", "sh", "deepspeed.sh", *task, cwd=folder)
    check(run.stdout + run.stderr, folder, slots)
    assert run.stdout.count(f"<{AWKWARD}>") == 4
