"""Scripts refuse a folder that mixes two plans."""

import shutil

import pytest

from tests.launch.plans import shell


@pytest.fixture(scope="module")
def two(save_plan, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    save_plan([("n1", (0, 1)), ("n2", (0, 1))], folder / "ours")
    return folder / "ours", save_plan([("n4", (1, 0)), ("n3", (0, 1))], folder / "other")


@pytest.fixture
def folder(two, tmp_path):
    return shutil.copytree(two[0], tmp_path / "a copy")


def bind(folder):
    run = shell("sh", folder / "bind.sh", "echo", "ran")
    return run.returncode, run.stdout


@pytest.mark.parametrize(
    "name", ["hosts.txt", "slurm.hostfile", "plan.json", "rank.sh", "bind.sh", "job.sbatch"]
)
def test_a_file_of_another_plan_is_refused(two, folder, name):
    assert bind(folder) == (0, "ran\n")
    shutil.copy(two[1] / name, folder)
    assert bind(folder) == (2, "")


def test_every_script_that_starts_ranks_refuses(two, folder):
    shutil.copy(two[1] / "mpich.hostfile", folder)
    for script in folder.glob("*.sh"):
        if script.name not in ("probe.sh", "rank.sh", "is-plan.sh"):
            run = shell("sh", script, "echo", "ran")
            assert (run.returncode, run.stdout) == (2, ""), script.name
            assert "mpich.hostfile is not that of plan" in run.stderr


def test_edited_settings_and_scripts_still_launch(two, folder):
    for name in ("job.sbatch", "bind.sh"):
        (folder / name).write_text((folder / name).read_text() + "# mine\n")
    (folder / "deepspeed.hostfile").unlink()
    shutil.copy(two[1] / "nccl.env", folder)
    assert bind(folder) == (0, "ran\n")
    (folder / "nccl.env").write_text("export NCCL_DEBUG=INFO\n")
    assert bind(folder) == (0, "ran\n")


def test_a_rank_reads_no_list_but_sees_that_the_plan_changed(folder):
    (folder / "is-plan.sh").write_text("exit 9\n")
    command = "sh", folder / "rank.sh", "slurm", "echo", "ran"
    assert shell(*command).stdout == "ran\n"
    assert "changed during the launch" in shell(*command, PLACER_PLAN="01234567").stderr
