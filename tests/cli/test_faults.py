"""--fail, --worst-failures and --background, as a user meets them."""

import re
from pathlib import Path

import pytest

import placer
from placer.fabric.state.availability import restrict
from tests.builders import GB, on_hosts, table

pytestmark = pytest.mark.usefixtures("few_samples")

JOB = "--model llama-8b --gpus 256 --tp 8 --pp 1 --cp 1 --samples 4"
PAIR = "--traffic pair.csv --gpus-per-host 1"


@pytest.fixture
def pair(placer_cli):
    """Plan `a`: a ring of 40 one-GPU hosts, which needs two leaves of 32."""
    rows = "".join(f"{rank},{(rank + 1) % 40},{50 * GB}\n" for rank in range(40))
    Path("pair.csv").write_text("src,dst,bytes\n" + rows)
    assert placer_cli("plan", PAIR, "--samples 4 --out a").code == 0


def hosts(folder):
    return set(Path(folder, "hosts.txt").read_text().split())


def test_a_saved_plan_takes_failures(placer_cli):
    assert placer_cli("plan", JOB, "--fabric dgx-h100-32").code == 0
    evaluate = "evaluate --ranks placement/plan.json --samples 4"
    before = placer_cli(evaluate, "--json").json
    assert (before["damage"], before["background"], before["worst_failures"]) == (None,) * 3
    spine = placer_cli(evaluate, "--fail spine --json").json
    assert spine["damage"]["uplink_capacity_lost"] == [0.25]
    leaf = placer_cli(evaluate, "--fail leaf --json").json
    assert (leaf["damage"]["rails_cut"], leaf["damage"]["hosts_with_nics_cut"]) == ([0], 32)
    # Two rings now share a NIC.
    dp = [each["score"]["phases"]["dp"]["seconds"] for each in (before, leaf)]
    assert dp[1] == pytest.approx(2 * dp[0])
    shown = " ".join(placer_cli(evaluate, "--fail leaf").out.split())
    assert shown.count("Rail 0 is cut on 32 hosts") == 1
    assert "nearest live NIC, as after a restart" in shown

    worst = placer_cli(evaluate, "--worst-failures --json").json["worst_failures"][0]
    steps = [each["score"]["step_seconds"] for each in (before, leaf)]
    assert (worst["ranks_cut_off"], worst["slowdown"]) == (32, pytest.approx(steps[1] / steps[0]))

    again = "plan --from placement/plan.json --fail spine --worst-failures --out again"
    assert re.search(r"leaf +leaf0-rail0 +32 ", placer_cli(again).out)
    saved = placer.load_plan("again")
    assert (saved.damage.uplink_capacity_lost, len(saved.worst_failures)) == ((0.25,), 3)


def test_a_neighbour_is_kept_clear_of_and_saved_whole(placer_cli, pair):
    plan = placer_cli("plan", PAIR, "--samples 4 --background a/plan.json --out b --json").json
    assert len(hosts("a") | hosts("b")) == 80
    # The ring leaves each of its leaves once: one NIC's worth, on 32 uplinks, for its wire time.
    share = 1 / 32 / placer.load_plan("a").score.comm_seconds
    assert plan["background"]["busiest_link_share"] == pytest.approx(share)
    assert any("not in step" in note for note in plan["assumptions"])

    flags = placer_cli("evaluate", PAIR, "--ranks b/hosts.txt --background a --samples 4 --json")
    theirs = hosts("a")
    Path("a/plan.json").unlink()
    saved = placer_cli("evaluate --ranks b/plan.json --samples 4 --json")
    assert flags.json["score"] == saved.json["score"] == plan["score"]
    # Its traffic goes round a failure too: onto the other 16 uplinks.
    halved = placer_cli("evaluate --ranks b/plan.json --fail spine --json").json
    assert halved["damage"]["uplink_capacity_lost"] == [0.5]
    assert halved["background"]["busiest_link_share"] == pytest.approx(2 * share)

    everything = "--available gpu[0000-0095]"
    repaired = placer_cli("repair b --failed", min(hosts("b")), everything, "--json").json
    assert placer_cli("plan --from b/plan.json --out c", everything).code == 0
    assert not theirs & (hosts("repaired") | hosts("c"))
    checked = placer_cli("evaluate --ranks repaired/plan.json --samples 4 --json").json
    assert (checked["score"], checked["background"]) == (repaired["score"], plan["background"])


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        (f"plan {PAIR} --background a --background a/plan.json", 2, "both use 40 GPUs, first gpu"),
        ("evaluate --ranks a/plan.json --background a", 2, "The placement and --background a"),
        (f"plan {PAIR} --background a --hosts 32", 2, "uses 8 hosts that rail-optimized does not"),
        (f"plan {PAIR} --background a --hosts 64", 3, "40 held by --background"),
        (f"plan {PAIR} --background a/hosts.txt", 2, "is not a plan"),
        (f"plan {PAIR} --fail leaf", 3, "32 cut off by --fail"),
        ("repair a", 2, "--failed names no host"),
    ],
)
def test_mistakes(placer_cli, pair, command, code, words):
    run = placer_cli(command)
    assert (run.code, words in " ".join(run.err.split())) == (code, True), run.err


def test_from_python_a_neighbour_that_never_pauses_halves_a_link():
    site = placer.load_fabric(gpus_per_host=1, hosts=64, uplinks=1, oversubscription=32)
    flow = table([(0, 1, 50 * GB)])
    other = placer.plan(flow, restrict(site, "gpu[0000,0032]"))
    ours = on_hosts(site, other.placement.host + 1)
    assert placer.evaluate(flow, ours).score.comm_seconds == pytest.approx(1)
    share = 1 / other.score.comm_seconds
    shared = placer.evaluate(flow, ours, background=other)
    assert shared.score.comm_seconds == pytest.approx(1 + share)
    against = on_hosts(site, other.placement.host[::-1] + 1)
    assert placer.evaluate(flow, against, background=[other]).score.comm_seconds == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "offered", "absent"),
    [("dgx-h100-32", "leaf, spine, link,", "core"), ("dgx-h100-32-rail-only", "leaf,", "link")],
)
def test_an_unknown_part_is_offered_only_tiers_that_exist(name, offered, absent):
    with pytest.raises(placer.InputError, match=offered) as error:
        placer.load_fabric(name, fail="zzz")
    assert absent not in str(error.value)


def shown(run):
    return " ".join(run.out.split())


def test_a_job_that_stops_has_no_times(placer_cli):
    job = "--model llama-8b --gpus 64 --tp 8 --pp 1 --cp 1 --samples 4"
    assert placer_cli("plan", job, "--fabric dgx-h100-32-fat-tree").code == 0
    evaluate = "evaluate --ranks placement/plan.json --fail leaf"
    run, facts = placer_cli(evaluate), placer_cli(evaluate, "--json").json
    # A leaf has 4 of the job's 8 hosts, and of the fabric's 32.
    assert (run.code, "uses 4 of 28 free hosts, and 4 more, not free" in run.out) == (4, True)
    assert "The job stops" in run.out
    assert not re.search(r"\d m?s\b|changes rails", shown(run))
    assert (facts["stops_job"], facts["score"]["step_seconds"]) == (True, None)
    assert isinstance(facts["score"]["comm_seconds"], float)
    assert "name-order" in placer_cli(evaluate, "--baseline name-order").out
    assert placer_cli("evaluate --ranks placement/plan.json --json").json["stops_job"] is False


@pytest.mark.parametrize("fabric", ["rail-optimized", "rail-only"])
def test_the_worst_failure_says_if_it_breaks_a_rule(placer_cli, fabric):
    job = "--model llama-8b --gpus 512 --tp 8 --pp 1 --cp 1 --samples 4"
    run = placer_cli("plan", job, "--worst-failures --fabric", fabric)
    part = placer.load_plan("placement").worst_failures[0].part
    assert f"Without {part} the job can run, but DP traffic changes rails" in shown(run)
    after = placer_cli("evaluate --ranks placement/plan.json --json --fail", part)
    assert (after.code, after.json["stops_job"], len(after.json["violations"])) == (4, False, 1)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--nic-gbps 200", "with 1 NIC of 400 Gb/s per host and not 1 NIC of 200"),
        ("--gpu a100", "with hosts of 1 H100 and not hosts of 1 A100"),
        ("--routing adaptive", "with ecmp routing and not adaptive routing"),
        ("--oversubscription 2", "with 12,800 Gb/s up from a leaf and not 6,400"),
    ],
)
def test_a_neighbour_from_another_cluster_is_refused(placer_cli, pair, flags, words):
    run = placer_cli("plan", PAIR, "--samples 4 --background a --out new", flags)
    assert (run.code, Path("new").exists()) == (2, False)
    assert words in run.err


def test_a_neighbour_may_know_the_same_cluster_by_another_name(placer_cli):
    for name in ("one.conf", "other.conf"):
        Path(name).write_text("SwitchName=s Nodes=n[1-2]\n")
    job = "plan --model llama-8b --gpus 8 --fabric"
    assert placer_cli(job, "one.conf --out a").code == 0
    assert placer_cli(job, "other.conf --background a").code == 0


def test_a_repair_that_is_only_slower_suggests_planning_again(placer_cli, pair):
    # Each leaf sends one NIC's worth over two uplinks of half that, and then over one.
    flags = "--uplinks 2 --oversubscription 32 --routing adaptive --out thin"
    Path("t.conf").write_text(
        "SwitchName=a Nodes=n[00-31]\nSwitchName=b Nodes=n[32-63]\nSwitchName=s Switches=a,b\n"
    )
    assert placer_cli("plan", PAIR, flags, "--fabric t.conf").code == 0
    assert "Next: placer plan --from repaired/plan.json" in shown(
        placer_cli("repair thin --fail spine")
    )
    assert "plan --from" not in shown(placer_cli("repair thin --failed n63 --out same"))
