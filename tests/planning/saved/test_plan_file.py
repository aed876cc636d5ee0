import json
from pathlib import Path

import pytest

import placer
from placer import InputError

pytestmark = pytest.mark.usefixtures("few_samples")

V1 = Path(__file__).parents[2] / "data/v1"


def model_on_a_preset(_):
    settings = {"tp": 2, "pp": 2, "dp": 4, "ep": 2, "etp": 1, "vpp": 2, "zero": 3, "shard_group": 2}
    workload = placer.load_workload(V1 / "model.toml", stage_layers="1,2,1,0", **settings)
    free = ["gpu[0001-0002,0040]", "gpu0041 nics=0-2", "gpu0042 gpus=1-3"]
    return workload, placer.load_fabric(hosts=64, gpus_per_host=4, qps=1, available=free)


def table_on_a_slurm_tree(folder):
    (folder / "t.csv").write_text(
        "src,dst,bytes,kind,phase\n0,2,1000000.25,dp,b\n2,4,3e9,pp,a\n1,3,0,pp,idle\n4,0,7,,\n"
    )
    (folder / "t.conf").write_text(
        "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[3-4]\nSwitchName=s Switches=a,b\n"
    )
    fabric = placer.load_fabric(folder / "t.conf", gpus_per_host=2, rails=2, oversubscription=3)
    return placer.load_traffic(folder / "t.csv", gpus=8), fabric


def table_on_a_listed_fabric(_):
    fabric = placer.load_fabric(V1 / "fabric.toml", available="n0[1,5] gpus=1,0")
    return placer.load_traffic(V1 / "traffic.csv"), fabric


@pytest.fixture(
    scope="module", params=[model_on_a_preset, table_on_a_slurm_tree, table_on_a_listed_fabric]
)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    plan = placer.plan(*request.param(folder), samples=8, allow_cross_rail=True)
    plan.save(folder / "out")
    # A plan must not need the files that it was made from.
    for path in folder.glob("t.*"):
        path.unlink()
    return plan, folder / "out"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def test_a_loaded_plan_scores_the_same(saved):
    plan, folder = saved
    loaded = placer.load_plan(folder)
    assert placer.evaluate(loaded.workload, loaded.placement, samples=8).score == plan.score
    expected = plan.to_dict()
    for timed in (expected["solver"], *expected["solver"]["stages"]):
        timed["seconds"] = None
    assert loaded.to_dict() == expected
    assert loaded.workload.job == plan.workload.job
    assert (loaded.placement.fabric.free == plan.placement.fabric.free).all()


def test_a_loaded_plan_writes_the_same_files(saved, tmp_path):
    # Some files name their folder, so both saves go to one.
    saved[0].save(tmp_path)
    original = contents(tmp_path)
    original["previous-plan.json"] = original["plan.json"]
    for path in placer.load_plan(saved[1] / "plan.json").save(tmp_path):
        assert path.read_bytes() == original.pop(path.name)
    assert not original


@pytest.mark.parametrize("name", ["plan.json", "ranks.csv"])
def test_evaluating_the_written_placement_gives_the_plans_score(saved, name):
    plan, folder = saved
    result = placer.evaluate(plan.workload, folder / name, plan.placement.fabric, samples=8)
    assert (result.score, result.violations) == (plan.score, plan.violations)


def test_a_plan_replaces_an_earlier_one_and_keeps_other_files(saved, tmp_path):
    plan, _ = saved
    plan.save(tmp_path)
    before = contents(tmp_path)
    (tmp_path / "hosts.txt").unlink()
    (tmp_path / "notes.txt").write_text("mine")
    plan.save(tmp_path)
    assert contents(tmp_path) == before | {
        "notes.txt": b"mine",
        "previous-plan.json": before["plan.json"],
    }


def test_a_file_that_only_the_earlier_plan_wrote_is_removed(saved, tmp_path, monkeypatch):
    saved[0].save(tmp_path)
    assert (tmp_path / "k8s-pods.yaml").exists()
    monkeypatch.setattr("placer.launch.files.kubernetes_files", lambda _: {})
    saved[0].save(tmp_path)
    assert not list(tmp_path.glob("k8s-*"))


@pytest.mark.parametrize("name", ["hosts.txt", "plan.json", "previous-plan.json"])
def test_someone_elses_file_is_not_overwritten(saved, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="not part of an earlier plan"):
        saved[0].save(tmp_path)
    assert contents(tmp_path) == {name: b"{}"}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "upgrade placer"),
        ({"format": "placer-model"}, "give a placer-plan file"),
        ({"placement": []}, "must give each of"),
        ({"workload": {"name": "x", "assumptions": []}}, "neither a model nor traffic"),
    ],
)
def test_damaged_plans_are_refused(saved, tmp_path, change, words):
    document = json.loads((saved[1] / "plan.json").read_text())
    (tmp_path / "plan.json").write_text(json.dumps(document | change))
    with pytest.raises(InputError, match=f"plan.json.*{words}"):
        placer.load_plan(tmp_path)
