"""Files in version 1 of each format. They must keep opening, so never edit them."""

import json
from pathlib import Path

from placer import load_fabric, load_model, load_plan, load_trace, load_traffic
from tests.workload.jobs import cycles, edges

V1 = Path(__file__).parents[1] / "data/v1"


def test_model():
    model = load_model(V1 / "model.toml")
    attention = 2 * 1024 * 1024 + 2 * 1024 * 256 + 2 * 1024
    common = 32000 * 1024 + 1024 + 4 * attention + 3 * 1024 * 4096 + 3 * 1024 * 8
    expert = 3 * 1024 * 512
    assert model.parameters == common + 3 * 8 * expert
    assert model.active_parameters == common + 3 * 2 * expert
    assert (model.name, model.seq_len) == ("tiny-moe", 2048)
    assert model.description == "A small mixture of experts"


def test_fabric():
    fabric = load_fabric(V1 / "fabric.toml")
    assert (fabric.name, fabric.gpu.name, fabric.network.qps) == ("lab", "a100", 2)
    assert fabric.hosts == tuple(f"n0{number}" for number in range(1, 9))
    assert fabric.counts() == ((2, 2), 4 + 2)
    assert fabric.switches.gbps.tolist() == [200, 100.5]
    assert fabric.gpu_leaf.tolist() == [[0] * 4] * 4 + [[1] * 4] * 4
    assert fabric.gpu_nic.tolist() == [[0, 0, 1, 1]] * 4 + [[0] * 4] * 4


def test_traffic():
    traffic = load_traffic(V1 / "traffic.csv").traffic()
    assert [edges(traffic, kind) for kind in ("tp", "dp", "pp", "other")] == [
        {(0, 1): 1_500_000, (1, 0): 1_500_000},
        {(0, 2): 2500, (2, 0): 2500},
        {(1, 3): 268_435_456},
        {(3, 1): 12.5},
    ]
    assert [traffic.phases[at] for at in traffic.phase] == ["forward"] * 3 + ["sync"] * 3


def test_plan_of_a_model():
    plan = load_plan(V1 / "plan-model.json")
    degrees = plan.workload.degrees()
    assert [degrees[axis] for axis in ("tp", "pp", "dp", "ep")] == [2, 2, 3, 1]
    assert plan.workload.job.model == load_model(V1 / "model.toml")
    assert (plan.launch.command, plan.launch.master_port) == ("python run.py", 1234)
    assert [(x.old, x.new, x.failed) for x in plan.repair.replacements] == [("n01", "n04", True)]
    stored = json.loads((V1 / "plan-model.json").read_text())["placement"]
    assert plan.placement.slots == [(slot["host"], tuple(slot["gpus"])) for slot in stored]
    assert not plan.placement.fabric.free[0].any()


def test_plan_of_a_table():
    plan = load_plan(V1 / "plan-table.json")
    table = load_traffic(V1 / "traffic.csv").traffic()
    assert plan.workload.traffic().bytes.tolist() == table.bytes.tolist()
    assert (plan.placement.hosts, plan.spares) == (["n01", "n05"], ())
    # Every dp, pp and other row of the table joins the two hosts, which are under two leaves.
    assert plan.score.tier_bytes == round(2 * 2500 + 268_435_456 + 12.5)


def test_saved_trace():
    trace = load_trace(V1 / "trace.parquet")
    # Rank 0 of 4 all-reduced this much in 2 steps, and the file was saved with --gpus 8.
    assert trace.source.calls() == {0: {"all_reduce": (4, 16_797_696)}}
    assert edges(trace.traffic(), "dp") == cycles(2 * 16_797_696 / 2 * 7 / 8, list(range(8)))


def test_plan_with_its_baselines_placement():
    plan = load_plan(V1 / "plan-baseline.json")
    stored = json.loads((V1 / "plan-baseline.json").read_text())["baseline_placements"]
    assert list(stored) == [plan.rival]
    slots = [(slot["host"], tuple(slot["gpus"])) for slot in stored[plan.rival]]
    assert plan.baseline_placements[plan.rival].slots == slots
