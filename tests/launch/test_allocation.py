"""A launch keeps to the allocation's hosts, and to the launcher settings that the user gave."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placer.fabric.state.hostlist import compress
from placer.launch.launchers.allocation import CHECK_ALLOCATION
from tests.launch.plans import SHUFFLED, shell, write

LAUNCHERS = {
    "srun.sh": "srun",
    "srun-torchrun.sh": "srun",
    "openmpi.sh": "mpirun",
    "mpich.sh": "mpiexec.hydra",
    "deepspeed.sh": "deepspeed",
}
NAMES = st.sampled_from(["n9", "n10", "n11", "n09", "n011", "r1-t02", "r1-t03", "login", "7"])


@pytest.mark.parametrize(("script", "program"), LAUNCHERS.items())
def test_a_stale_plan_is_refused_before_the_launcher_runs(tmp_path, stand_in, script, program):
    stand_in(program, "echo started")
    folder = write(SHUFFLED, tmp_path / "plan")
    run = shell("sh", folder / script, SLURM_JOB_NODELIST="n[1-4,10]")
    assert (run.returncode, run.stdout) == (2, "")
    assert "This plan needs n5, n6, which the Slurm job does not hold" in run.stderr
    assert shell("sh", folder / script, SLURM_JOB_NODELIST="n[1-2,5-6]").stdout == "started\n"


def test_a_host_that_the_job_has_lost_is_missing(tmp_path, stand_in):
    stand_in("srun")
    stand_in("squeue", "echo 'n[1-5]'")
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n[1-6]"}
    assert "needs n6," in shell("sh", write(SHUFFLED, tmp_path) / "srun.sh", **job).stderr


@settings(max_examples=40)
@given(st.sets(NAMES, min_size=1), st.lists(NAMES, min_size=1, max_size=8, unique=True))
def test_the_missing_hosts_are_the_difference_of_the_two_sets(tmp_path_factory, held, planned):
    folder = tmp_path_factory.mktemp("plan")
    (folder / "hosts.txt").write_text("".join(f"{host}\n" for host in planned))
    hostlist = compress(sorted(held, key=lambda name: (len(name), name)))
    run = shell("sh", "-ec", CHECK_ALLOCATION, here=str(folder), SLURM_JOB_NODELIST=hostlist)
    missing = [host for host in planned if host not in held]
    assert run.returncode == 2 * bool(missing)
    assert not missing or f"needs {', '.join(missing)}, which" in run.stderr


@pytest.mark.parametrize(
    ("script", "variables", "word", "is_passed"),
    [
        ("srun.sh", {}, "--kill-on-bad-exit=1", True),
        ("srun.sh", {"SLURM_KILL_BAD_EXIT": "0"}, "--kill-on-bad-exit=0", True),
        ("srun-torchrun.sh", {"SLURM_CPU_BIND": "sockets"}, "--cpu-bind=sockets", True),
        (
            "srun-torchrun.sh",
            {"SLURM_CPU_BIND": "mask_cpu:0x1", "SLURM_CPU_BIND_TYPE": "mask_cpu:"},
            "--cpu-bind=none",
            True,
        ),
        ("openmpi.sh", {}, "none", True),
        ("openmpi.sh", {"PLACER_FLAGS": "--bind-to core"}, "none", False),
        ("openmpi.sh", {"OMPI_MCA_hwloc_base_binding_policy": "core"}, "none", False),
    ],
)
def test_the_users_launcher_settings_stay(tmp_path, stand_in, script, variables, word, is_passed):
    stand_in(LAUNCHERS[script])
    run = shell("sh", write(SHUFFLED, tmp_path) / script, **variables)
    assert run.returncode == 0
    assert (word in run.stdout.split()) == is_passed


def test_hydras_launcher_stays_unless_it_would_sort_the_hosts(tmp_path, stand_in):
    stand_in("mpiexec.hydra", "echo $HYDRA_LAUNCHER")
    script = write(SHUFFLED, tmp_path) / "mpich.sh"
    assert shell("sh", script, HYDRA_LAUNCHER="rsh").stdout == "rsh\n"
    refused = shell("sh", script, HYDRA_LAUNCHER="slurm")
    assert (refused.returncode, refused.stdout) == (2, "")


@pytest.mark.parametrize(
    ("exported", "expected", "is_told"),
    [
        ({"MASTER_PORT": "6001"}, "{first} 6001", False),
        ({"MASTER_PORT": "6001", "PLACER_MASTER_PORT": "7"}, "{first} 7", False),
        ({"MASTER_ADDR": "{first}.lab"}, "{first}.lab 29500", False),
        ({"MASTER_ADDR": "{first}0"}, "{first} 29500", True),
        ({"MASTER_ADDR": "n9", "PLACER_MASTER_ADDR": "10.0.0.1"}, "10.0.0.1 29500", False),
    ],
)
def test_the_users_master_stays_unless_rank_0_is_elsewhere(
    tmp_path, stand_in, exported, expected, is_told
):
    stand_in("srun", "echo $MASTER_ADDR $MASTER_PORT")
    folder = write(SHUFFLED, tmp_path / "plan")
    first = (folder / "hosts.txt").read_text().split()[0]
    run = shell("sh", folder / "srun.sh", **{x: y.format(first=first) for x, y in exported.items()})
    assert run.stdout.strip() == expected.format(first=first)
    assert (f"rank 0 on {first}" in run.stderr) == is_told
