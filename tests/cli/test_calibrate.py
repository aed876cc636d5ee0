import tomllib
from pathlib import Path

import pytest

from placer import load_fabric, load_plan
from placer.calibration import load_calibration
from tests.docs.pages import blocks
from tests.measuring.nccl_tests_output import ring

JOB = "--model llama-8b --gpus 32 --tp 2 --pp 2 --cp 1 --vpp 1 --recompute none --global-batch 64"
USE = "--calibration calibration.toml"


@pytest.fixture
def cli(placer_cli):
    Path("one.log").write_text(ring(1, 8, nvlink=0.7))
    Path("many.log").write_text(ring(4, 1, network=0.8))
    return placer_cli


def saved():
    return tomllib.loads(Path("calibration.toml").read_text())


def test_estimates_plans_and_fabrics_keep_what_was_measured(cli):
    found = cli("calibrate --nccl-tests one.log many.log", JOB, "--step-seconds 2.4 --json").json
    assert found["warnings"] == []
    assert found["calibration"].items() <= saved().items()
    assert saved()["note"] == "nccl-tests on up to 8 GPUs and a 2.4 s step of llama-8b on 32 GPUs"
    assert cli("estimate", JOB, USE, "--json").json["step_seconds"] == pytest.approx(2.4, rel=1e-4)

    constants = load_calibration("calibration.toml").model_dump()
    planned = cli("plan", JOB, USE, "--json").json["score"]
    assert load_plan("placement").placement.fabric.calibration.model_dump() == constants
    assert cli("evaluate --ranks placement/plan.json --json").json["score"] == planned

    assert cli("fabric import rail-optimized", USE).code == 0
    assert load_fabric("fabric.toml").calibration.model_dump() == constants


def test_a_plan_is_scored_as_placed(cli):
    site = "--fabric fat-tree --hosts 16 --oversubscription 8 --available gpu[0001,0005,0009,0013]"
    planned = cli("plan", JOB, site, "--json").json["score"]["step_seconds"]
    step = cli("calibrate --plan placement/plan.json --step-seconds 2 --json").json["step"]
    assert step["before"] == pytest.approx(planned)
    again = cli("evaluate --ranks placement/plan.json", JOB, site, USE, "--json").json
    assert again["score"]["step_seconds"] == pytest.approx(2, rel=1e-4)
    later = cli("calibrate --plan placement --nccl-tests one.log", USE, "--json").json
    assert later["constants"]["compute_speed"]["after"] == saved()["compute_speed"] != 1
    assert "give --step-seconds again" in later["warnings"][0]


def test_an_earlier_calibration_is_the_starting_point(cli):
    screen = cli("calibrate --nccl-tests many.log").out
    assert "network_share 1 0.8" in " ".join(screen.split())
    assert "- nvlink_share 0.77: no run shows" in screen
    assert saved().keys() == {"format", "version", "note", "network_share", "network_hop_us"}
    assert cli("calibrate --nccl-tests one.log", USE).code == 0
    assert (saved()["network_share"], saved()["nvlink_share"]) == (0.8, 0.7)
    assert saved()["note"] == "nccl-tests on 8 GPUs, after nccl-tests on 4 GPUs"


def test_the_documented_file_is_read(tmp_path):
    (tmp_path / "shown.toml").write_text(blocks("docs/tasks/calibration.md", "toml")[0])
    assert load_calibration(tmp_path / "shown.toml").network_share < 1


def test_settings_that_placer_chose_are_pointed_out(cli):
    found = cli("calibrate", JOB.replace(" --cp 1", ""), "--step-seconds 2.4 --json").json
    assert found["warnings"][0].startswith("placer took --cp ")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Give a measurement"),
        (JOB, "Give a measurement"),
        ("one.log", "follows no flag"),
        ("--step-seconds 3", "needs the job that ran"),
        (f"{JOB} --step-seconds nan", "--step-seconds is 'nan'"),
        (f"{JOB} --step-seconds 0.01", "takes at least"),
        (f"{JOB} --step-seconds 1700", "takes at most"),
        ("--trace sample:ddp --step-seconds 1", "describe the job with --model"),
        ("--plan plan.json --gpu a100", "leave out --gpu"),
        ("--nccl-tests one.log --out many.log", "is not an earlier calibration"),
        ("--nccl-tests one.log --out .", "is a folder"),
    ],
)
def test_bad_input_writes_nothing(cli, flags, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    run = cli("calibrate", flags)
    assert (run.code, message in run.err) == (2, True), run.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
