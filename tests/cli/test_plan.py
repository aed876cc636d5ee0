import csv
import itertools
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.builders import GB, grid_rows

SMALL = "--model llama-8b --gpus 64 --tp 4 --pp 2 --fabric fat-tree"
FILES = ["plan.json", "ranks.csv", "hosts.txt", "slurm.hostfile", "deepspeed.hostfile", "nccl.env"]
PLACER = [sys.executable, "-m", "placer"]


def busy_cluster(folder):
    """The flags of a job that the search cannot finish at once."""
    rows = grid_rows(4, 24, 5 * GB, 2 * GB)
    (folder / "t.csv").write_text(
        "src,dst,bytes,kind\n" + "".join(",".join(map(str, r)) + "\n" for r in rows)
    )
    sizes = [13, 9, 16, 11, 7, 15, 12, 14, 10, 6]
    leaves = [f"SwitchName=l{at} Nodes=n{at}-[1-{size}]\n" for at, size in enumerate(sizes)]
    (folder / "topology.conf").write_text("".join(leaves) + "SwitchName=s Switches=l[0-9]\n")
    return [
        "--traffic",
        folder / "t.csv",
        "--fabric",
        folder / "topology.conf",
        "--gpus-per-host",
        "1",
    ]


def test_the_headline_is_a_decision_in_a_dozen_lines(placer_cli):
    run = placer_cli("plan --model llama-70b --gpus 3072")
    lines = run.out.splitlines()
    assert run.code == 0
    assert len([line for line in lines if line]) <= 13
    assert max(map(len, lines)) <= 80
    assert lines[3].startswith("Placement will not help this job; keep your launcher.")
    labels = [line.split(":")[0] for line in lines if re.match(r"\w+: ", line)]
    assert labels == ["Risk", "Guessed", "Network", "Advice", "Next"]
    assert not re.search(r"\d\.\d{3}|tier|bound|random|Assumed", run.out)
    assert all(Path("placement", name).is_file() for name in FILES)
    assert len(Path("placement/slurm.hostfile").read_text().splitlines()) == 3072


def test_json_has_the_promised_keys(placer_cli):
    found = placer_cli("plan --json", SMALL).json
    assert {key: found["parallelism"][key] for key in ("tp", "pp", "dp", "cp", "ep")} == {
        "tp": 4,
        "pp": 2,
        "dp": 8,
        "cp": 1,
        "ep": 1,
    }
    assert {"status", "objective", "bound", "gap", "seconds"} <= found["solver"].keys()
    assert list(found["baselines"]) == ["name-order", "best-fit", "random"]
    assert found["assumptions"]
    for score in (found["score"], *found["baselines"].values()):
        assert {
            "tier_bytes",
            "cross_spine_bytes",
            "cross_rail_bytes",
            "comm_seconds",
            "step_seconds",
        } <= score.keys()
        assert {"collision_probability", "slowdown_mean", "slowdown_p99"} <= score["ecmp"].keys()


PLAN_BOTH_WAYS = """
import sys
from placer.cli.main import main

for objective in "bytes", "time":
    try:
        main([*sys.argv[2:], "--objective", objective, "--out", f"{sys.argv[1]}/{objective}"])
    except SystemExit as stop:
        assert stop.code == 0
"""


def test_another_process_writes_the_same_placement(tmp_path):
    words = ["plan", *busy_cluster(tmp_path), "--samples", "20"]
    for hash_seed in "12":
        command = [sys.executable, "-c", PLAN_BOTH_WAYS, tmp_path / hash_seed, *words]
        subprocess.run(
            command, env=os.environ | {"PYTHONHASHSEED": hash_seed}, check=True, capture_output=True
        )
    for objective, name in itertools.product(["bytes", "time"], FILES[1:]):
        one, other = (tmp_path / hash_seed / objective / name for hash_seed in "12")
        assert one.read_bytes() == other.read_bytes()


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_keeps_the_best_placement_so_far(tmp_path):
    command = [
        *PLACER,
        "plan",
        *busy_cluster(tmp_path),
        "--time-limit",
        "600",
        "--json",
        "--out",
        tmp_path / "out",
    ]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if line.startswith("Searching"))
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=120)
    found = json.loads(out)
    assert (process.returncode, found["solver"]["ended_by"], found["violations"]) == (
        130,
        "interrupt",
        [],
    )
    assert "Traceback" not in err
    assert len((tmp_path / "out/ranks.csv").read_text().splitlines()) == 1 + 96


def test_a_job_that_does_not_fit_exits_with_3_and_keeps_the_last_plan(placer_cli):
    assert placer_cli("plan", SMALL).code == 0
    before = {path: path.read_bytes() for path in Path("placement").iterdir()}
    run = placer_cli("plan --available gpu[0000-0002]", SMALL)
    assert (run.code, run.out) == (3, "")
    assert {path: path.read_bytes() for path in Path("placement").iterdir()} == before


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--objective fast", "--objective is 'fast'"),
        ("--time-limit 0", "--time-limit"),
        ("--time-limit nan", "--time-limit"),
        ("--seed -1", "--seed"),
        ("--samples 1", "--samples"),
        ("--baseline bestfit", "did you mean best-fit?"),
        ("--ranks-per-host 9", "a host has 8 GPUs"),
    ],
)
def test_a_bad_flag_is_named(placer_cli, flags, words):
    run = placer_cli("plan", SMALL, flags)
    assert (run.code, len(run.err.splitlines())) == (2, 1)
    assert words in run.err
    assert not Path("placement").exists()


def test_help_loads_no_heavy_library():
    code = "import sys, placer.cli.app; print(list({'numpy', 'pydantic'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


CASES = ["70b-3k-empty", "70b-3k-busy", "70b-3k-small-leaves", "moe-2k-busy", "405b-16k-racks"]
if os.environ.get("PLACER_EVERY_PLAN"):
    CASES += ["175b-6k-busy", "405b-98k-busy"]


@pytest.mark.parametrize("case", CASES)
def test_the_referee_accepts_the_placement_at_our_cost(case, shared, placer_cli):
    referee = [sys.executable, "-B", shared / "bench/referee.py"]
    subprocess.run([*referee, "make", case, "."], check=True)
    flags = "--traffic traffic.csv --fabric topology.conf --available free.txt --objective bytes"
    found = placer_cli("plan --json --samples 2", flags).json
    cost = subprocess.check_output([*referee, "score", ".", "placement/ranks.csv"])
    assert float(cost) == pytest.approx(found["score"]["tier_bytes"] / GB, abs=0.05)
    assert found["solver"]["gap"] <= 0.1


def test_leonardo_gets_a_valid_plan_that_beats_best_fit(shared, placer_cli):
    clusters = shared / "data/clusters"
    found = placer_cli(
        "plan --json --model llama-70b --gpus 3072 --gpu a100 --gpus-per-host 4",
        *("--fabric", clusters / "scontrol-show-topology/leonardo.txt"),
        *("--available", clusters / "sinfo/leonardo-default.txt", "--partition boost_usr_prod"),
    ).json
    for key in ("step_seconds", "tier_bytes"):
        assert found["score"][key] < found["baselines"]["best-fit"][key]
    with Path("placement/ranks.csv").open() as file:
        gpus = {(row["host"], row["gpu"]) for row in csv.DictReader(file)}
    assert (len(gpus), len({host for host, _ in gpus}), found["violations"]) == (3072, 768, [])
