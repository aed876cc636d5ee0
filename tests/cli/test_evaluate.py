from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("few_samples")

SITE = "--traffic t.csv --fabric t.conf --gpus-per-host 2"


@pytest.fixture
def evaluate(placer_cli):
    """Ranks 0 and 1 share a TP group, as do 2 and 3; n1 and n2 share a leaf."""
    Path("t.csv").write_text("src,dst,bytes,kind\n0,1,5,tp\n2,3,5,tp\n0,2,700,dp\n0,3,20,pp\n")
    Path("t.conf").write_text(
        "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n3\nSwitchName=s Switches=a,b\n"
    )

    def run(hostfile, flags="--json"):
        Path("mine").write_text(hostfile)
        return placer_cli("evaluate --ranks mine", SITE, flags)

    return run


@pytest.mark.parametrize(("hosts", "climbing"), [("n1\nn2", 0), ("n1\nn3", 700 + 20)])
def test_bytes_that_leave_a_leaf(evaluate, hosts, climbing):
    run = evaluate(hosts)
    assert (run.code, run.json["violations"]) == (0, [])
    assert run.json["score"]["tier_bytes"] == run.json["score"]["cross_spine_bytes"] == climbing


@pytest.mark.parametrize(
    ("hosts", "flags", "words"),
    [
        ("n1\nn2\nn1\nn2", "", "not consecutive"),
        ("n1 slots=4", "", "GPU is shared"),
        ("n1\nn2", "--exclude n2", "not available"),
        ("n1 gpus=0,1\nn2 gpus=1,0", "--rails 2", "DP traffic changes rails"),
    ],
)
def test_a_broken_rule_is_shown_and_exits_with_4(evaluate, hosts, flags, words):
    run = evaluate(hosts, flags)
    assert run.code == 4
    assert words in " ".join(run.out.split())


@pytest.mark.parametrize("free", ["n[1-3]", "n[1-3] gpus=1"])
def test_every_file_that_plan_writes_gets_the_plans_score(evaluate, placer_cli, free):
    Path("t.csv").write_text("src,dst,bytes\n0,1,900\n0,2,30\n")
    Path("free").write_text(free)
    flags = f"{SITE} --available free --json"
    planned = placer_cli("plan", flags).json["score"]
    for name in ("plan.json", "ranks.csv", "hosts.txt", "slurm.hostfile", "deepspeed.hostfile"):
        assert placer_cli("evaluate", flags, f"--ranks placement/{name}").json["score"] == planned
