import shlex
from pathlib import Path

import pytest

import placer
from tests.workload.readers.configs.samples import DEEPSPEED, SCRIPT, TORCHTITAN, settings

pytestmark = pytest.mark.usefixtures("few_samples")


@pytest.fixture
def cli(placer_cli):
    for name, text in {"job.sh": SCRIPT, "ds.json": DEEPSPEED, "titan.toml": TORCHTITAN}.items():
        Path(name).write_text(text)
    return placer_cli


def test_a_plan_says_that_the_model_was_assumed_and_reopens_without_its_file(cli):
    out = " ".join(cli("plan --config ds.json --gpu-memory 1").out.split())
    assert "model was assumed" in out
    assert "Next: placer plan --config ds.json" in out
    Path("ds.json").unlink()
    assert cli("plan --from placement --out again").code == 0
    assert placer.load_plan("again").workload.job.shard_group == 16


@pytest.mark.parametrize("command", ["estimate", "search", "compare", "calibrate --step-seconds 1"])
def test_a_prediction_asks_for_the_model(cli, command):
    run = cli(command, "--config ds.json")
    assert (run.code, "give --model" in run.err) == (2, True)


def test_the_other_commands_take_the_job(cli):
    Path("hosts").write_text("".join(f"gpu000{host}\n" for host in range(4)))
    for command in ("traffic", "estimate", "evaluate --ranks hosts"):
        degrees = cli(command, "--config job.sh --json").json["parallelism"]
        assert (degrees["tp"], degrees["pp"], degrees["dp"]) == (2, 4, 4)
    assert cli("compare --config job.sh --fabric fat-tree").code == 0
    assert cli("calibrate --config job.sh --step-seconds 0.1").code == 0
    assert "Give one workload" in cli("plan --config job.sh --traffic hosts").err


def test_a_search_keeps_the_batch_and_its_command_gives_the_row(cli):
    row = cli("search --config titan.toml --top 1 --pp 1 --json").json["configurations"][0]
    assert (row["settings"]["global_batch"], row["settings"]["seq_len"]) == (64, 4096)
    assert cli(*shlex.split(row["plan_command"])[1:]).code == 0
    planned = settings(placer.load_plan("placement").workload)
    expected = {"shard_group": None, "stage_layers": None} | row["settings"]
    assert (planned | {"gpus": 32}).items() >= expected.items()
