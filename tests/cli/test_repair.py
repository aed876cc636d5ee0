import json
from pathlib import Path

import pytest

import placer
from tests.fabric.importers.test_kubernetes_states import listed, node

pytestmark = pytest.mark.usefixtures("few_samples")

JOB = "--model llama-8b --gpus 64 --tp 4 --pp 2 --fabric fat-tree --hosts 16"


def hosts(folder):
    return Path(folder, "hosts.txt").read_text().split()


@pytest.fixture
def before(placer_cli):
    assert placer_cli("plan --spares 2 --master-port 1234", JOB).code == 0
    return hosts("placement")


def test_repair_shows_the_score_before_and_after_and_who_moved(placer_cli, before):
    run = placer_cli(
        f"repair placement/plan.json --failed {before[1]},{before[6]} --out new --details"
    )
    after = hosts("new")
    assert [at for at in range(8) if before[at] != after[at]] == [1, 6]
    assert hosts("placement") == before
    for words in (
        "\nbefore ",
        "\nrepaired ",
        "Use this repair: ",
        "no healthy rank",
        f"ranks 8-15: {before[1]} (failed)",
    ):
        assert words in run.out
    assert placer_cli("evaluate --ranks new/ranks.csv", JOB).code == 0


def test_a_repaired_plan_can_be_repaired_in_its_own_folder(placer_cli, before):
    for host in before[:3]:
        flags = "--available gpu[0000-0015] --out placement --json"
        found = placer_cli(f"repair placement --failed {host}", flags).json
    assert {"parallelism", "solver", "score", "baselines", "assumptions"} <= found.keys()
    assert found["repair"]["replacements"][0]["old"] == before[2]
    assert hosts("placement")[3:] == before[3:]
    assert not set(hosts("placement")) & set(before[:3])


def test_a_failed_host_outside_the_job_changes_nothing(placer_cli, before):
    run = placer_cli("repair placement --failed gpu0015 --out new")
    assert hosts("new") == before
    assert "No host needs replacing" in run.out


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--failed gpu9999", 2, "--failed: 'gpu9999'"),
        ("--failed=", 2, "names no host"),
        ("--failed gpu0000 --max-moves -1", 2, "--max-moves"),
        ("--failed gpu[0000-0009]", 3, "--available"),
    ],
)
def test_a_repair_that_cannot_be_made_leaves_the_plan(placer_cli, before, flags, code, words):
    run = placer_cli("repair placement --out placement", flags)
    assert (run.code, len(run.err.splitlines()), hosts("placement")) == (code, 1, before)
    assert words in run.err


def test_from_plans_the_same_job_on_other_hosts(placer_cli, before):
    found = placer_cli(
        "plan --from placement/plan.json --available gpu[0008-0015] --out new --json"
    ).json
    assert sorted(hosts("new")) == [f"gpu{n:04}" for n in range(8, 16)]
    assert (found["parallelism"]["tp"], found["parallelism"]["pp"]) == (4, 2)
    assert '"master_port": 1234' in Path("new/plan.json").read_text()
    run = placer_cli("plan --from placement --tp 8")
    assert (run.code, "leave out --tp" in run.err) == (2, True)


def sinfo(**states):
    rows = [f"p up 1:00 {len(hosts)} {state} {','.join(hosts)}" for state, hosts in states.items()]
    other = "debug* up 1:00 1 idle gpu0015"
    Path("sinfo.txt").write_text(
        "\n".join(["PARTITION AVAIL TIMELIMIT NODES STATE NODELIST", *rows, other])
    )


def test_the_schedulers_word_rules_out_spares_and_other_partitions(placer_cli):
    flags = "--available gpu[0000-0009] --spares 2 --partition p --json"
    before, spares = placer_cli("plan", JOB, flags).json, ["gpu0008", "gpu0009"]
    assert before["spares"] == spares
    used = hosts("placement")
    sinfo(alloc=[*used[2:], spares[0]], down=[*used[:2], spares[1]], idle=["gpu0012"])
    found = placer_cli(f"repair placement --failed {used[0]} --available sinfo.txt --json").json
    assert sorted(hosts("repaired")[:2]) == [spares[0], "gpu0012"]
    assert found["spares"] == []
    notes = " ".join(found["assumptions"])
    assert f"dropped: {spares[1]} (down)" in notes
    assert f"replaced as well: {used[1]} (down)" in notes
    assert "--partition=p" in Path("repaired/job.sbatch").read_text()


def test_a_host_that_failed_never_comes_back(placer_cli, before):
    placer_cli("repair placement --out once --failed", Path(f"{before[0]} gpus=5"))
    everything = "--available gpu[0000-0015]"
    found = placer_cli(f"repair once --failed {before[1]} --json", everything).json
    assert found["failed"] == before[:2]
    again = placer_cli("plan --from repaired --out again --json", everything).json
    assert again["failed"] == before[:2]
    assert not set(before[:2]) & {*hosts("repaired"), *hosts("again"), *again["spares"]}


def test_from_keeps_the_number_of_spares_if_there_is_room(placer_cli, before):
    for last, spares in ((15, 2), (8, 1)):
        found = placer_cli(
            f"plan --from placement --available gpu[0000-{last:04}] --out new --json"
        )
        assert len(found.json["spares"]) == spares


def test_a_plan_can_be_evaluated_with_no_other_flag(placer_cli, before):
    repaired = placer_cli(f"repair placement --failed {before[0]} --max-moves {10**20} --json").json
    assert (
        placer_cli("evaluate --ranks repaired/plan.json --json").json["score"] == repaired["score"]
    )


DOWN = "down down* DOWN+DRAIN alloc* ALLOCATED+NOT_RESPONDING drain drained* IDLE+DRAIN fail unk"
WORKING = "alloc allocated+ mix comp drng draining ALLOCATED+DRAIN MIXED+DRAIN failg idle idle~"


@pytest.fixture(scope="module")
def four_hosts():
    return placer.plan(placer.load_workload("llama-8b", 32), placer.load_fabric(hosts=8), samples=2)


@pytest.mark.parametrize("state", [*DOWN.split(), *WORKING.split()])
def test_a_host_that_is_down_is_replaced_and_one_that_works_stays(four_hosts, tmp_path, state):
    (tmp_path / "sinfo.txt").write_text(f"NODELIST STATE\ngpu0001 {state}\ngpu[0005-0006] idle\n")
    new = placer.repair(four_hosts, "gpu0000", available=tmp_path / "sinfo.txt")
    is_down = state in DOWN.split()
    assert ("gpu0001" not in new.placement.hosts, "gpu0001" in new.failed) == (is_down, is_down)
    assert new.placement.hosts[2:] == ["gpu0002", "gpu0003"]


def test_the_scheduler_alone_can_say_what_to_replace(placer_cli, four_hosts):
    four_hosts.save("a")
    Path("sinfo.txt").write_text("NODELIST STATE\ngpu0001 down\ngpu0005 idle\n")
    assert placer_cli("repair a --available sinfo.txt").code == 0
    assert hosts("repaired") == ["gpu0000", "gpu0005", "gpu0002", "gpu0003"]
    # Two hosts are lost, and one is free.
    assert placer_cli("repair a --failed gpu0000 --available sinfo.txt --out b").code == 3


def test_a_host_that_the_allocation_has_lost_is_replaced(four_hosts, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setenv("SLURM_JOB_NODELIST", "gpu[0002-0005]")
    new = placer.repair(four_hosts, "gpu0000", available="slurm")
    assert sorted(new.placement.hosts) == ["gpu0002", "gpu0003", "gpu0004", "gpu0005"]


def test_a_list_of_names_does_not_bring_back_a_host_that_is_down(placer_cli, four_hosts):
    four_hosts.save("a")
    Path("sinfo.txt").write_text("NODELIST STATE\ngpu0001 down\ngpu0000 alloc\n")
    both = "--available gpu[0000-0005] --available sinfo.txt"
    found = placer_cli("plan --from a --spares 1 --json", both).json
    assert sorted(hosts("placement") + found["spares"]) == [f"gpu000{n}" for n in (0, 2, 3, 4, 5)]


@pytest.mark.parametrize(
    ("spec", "stays"),
    [({"unschedulable": True}, True), ({"ready": "Unknown"}, False), ({"gpus": "0"}, False)],
)
def test_a_kubernetes_node_stays_while_it_works(four_hosts, tmp_path, spec, stays):
    nodes = [node("gpu0001", **{"gpus": "8"} | spec), node("gpu0005", "8"), node("gpu0006", "8")]
    (tmp_path / "nodes.json").write_text(json.dumps(listed(nodes)))
    new = placer.repair(four_hosts, "gpu0000", available=tmp_path / "nodes.json")
    assert ("gpu0001" in new.placement.hosts) == stays
