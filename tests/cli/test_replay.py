import html
import json
import re
from pathlib import Path

import pandas as pd
import pytest

import placer
from placer.replay import replaying

H = 3600
# On two hosts, b waits from hour 1 until a ends at hour 2. c is too big, and d uses no GPU.
JOBS = f"job_id,submit,duration,gpus\na,0,{2 * H},16\nb,{H},{H},4\nc,{4 * H},60,64\nd,0,5,0\n"


@pytest.fixture
def jobs(tmp_path):
    (tmp_path / "jobs.csv").write_text(JOBS)
    return tmp_path / "jobs.csv"


def test_the_figures_and_files_of_a_history_worked_by_hand(placer_cli, jobs):
    result = placer_cli("replay --hosts 2 --policy placer,Binpack --out out --json", jobs).json
    assert (result["jobs"], result["skipped"], result["as_run"]) == (3, {"used no GPU": 1}, None)
    assert list(result["policies"]) == ["placer", "binpack"]
    assert result["verdict"].endswith("1. placer 120 (30); 1. binpack 120 (30).")
    assert [each["queue_seconds"] for each in result["ranking"]] == pytest.approx([H / 2] * 2)
    for figures in result["policies"].values():
        assert (figures["completed"], figures["rejected"]) == (2, 1)
        assert figures["completion_seconds"]["mean"] == pytest.approx(2 * H)
        assert figures["queue_seconds"] == pytest.approx({"mean": H / 2, "p95": H})
        assert figures["useful_gpu_hours"] == pytest.approx(16 * 2 + 4)
        # The last job that runs arrives at hour 1, and until then a has every GPU.
        assert figures["utilisation"] == pytest.approx(1)
    outcomes = pd.read_parquet("out/outcomes.parquet").set_index(["policy", "job_id"])
    assert outcomes.loc["placer", "end"].dropna().to_dict() == pytest.approx(
        {"a": 2 * H, "b": 3 * H}
    )
    assert outcomes.loc["binpack", "status"].tolist() == ["completed", "completed", "rejected"]
    timeline = pd.read_parquet("out/timeline.parquet").query("policy == 'placer'")
    assert timeline["busy_gpus"].tolist() == [16, 16, 4, 0, 0]
    assert json.loads(Path("out/replay.json").read_text())["policies"] == result["policies"]
    assert placer_cli("replay --hosts 2 --policy placer --out out", jobs).code == 0


def test_the_screen_fits_and_opens_with_the_verdict(placer_cli, jobs):
    run = placer_cli("replay --hosts 2", jobs)
    assert max(map(len, run.out.splitlines())) <= 80
    assert run.out.startswith("Keep your scheduler")
    # a and b take 2 h each. b waits 1 h, with 4 of their 20 GPUs.
    assert re.search(r"1\. binpack +2\.00 h +equal +30\.0 min +12\.0 min", run.out)
    assert "- 1 used no GPU" in run.out
    assert "- 1 job: needs 64 GPUs, and the cluster has 16" in run.out


@pytest.mark.parametrize(
    ("rows", "gpus", "why"),
    [
        (["0,100,8", "100,100,8"], 8, "peak demand"),
        (["0,10,8", "1,10,4", "1000,10,2"], 8, "largest job"),
        # Ten jobs of 8 GPUs overlap. All bring 1,008 GPU-seconds in 60 s: 70% of 24 GPUs.
        (["0,12,8"] * 10 + ["60,48,1"], 24, "load to 70%"),
    ],
)
def test_a_preset_is_sized_for_the_history(jobs, rows, gpus, why):
    lines = (f"{at},{row}\n" for at, row in enumerate(rows))
    jobs.write_text("job_id,submit,duration,gpus\n" + "".join(lines))
    replay = placer.replay_history(jobs, policies="binpack")
    assert replay.to_dict()["gpus"] == 32 * 8  # a whole leaf group
    assert any(f"sized to hold {gpus} GPUs" in note and why in note for note in replay.assumptions)


def test_jobs_are_scored_as_they_ran(placer_cli, jobs):
    # The ring crosses between the leaves four times as it ran, and need do so only twice.
    Path("topology.conf").write_text(
        "SwitchName=a Nodes=n[0-1]\nSwitchName=b Nodes=n[2-3]\nSwitchName=s Switches=a,b\n"
    )
    jobs.write_text(
        'job_id,submit,duration,gpus,hosts\nzigzag,0,60,32,"n0,n2,n1,n3"\nlone,0,9,1,n0\n'
    )
    command = "replay --fabric topology.conf --policy placer,spread --report page.html", jobs
    (job,) = placer_cli(*command, "--json").json["as_run"]["jobs"]
    sent = job["as_run"]["cross_spine_bytes"], job["placer"]["cross_spine_bytes"]
    assert sent[0] == pytest.approx(2 * sent[1])
    assert sent[1] > 0
    page = html.unescape(re.sub("<[^>]*>", " ", Path("page.html").read_text()))
    for text in placer_cli(*command).out, page:
        for words in (
            "1. placer",
            "As they ran, and in placer's order",
            "zigzag 32 2 ",
            "Over 1 job, placer's order",
            "1 ran inside one host",
        ):
            assert words in " ".join(text.split())


def test_a_synthetic_history_is_labelled_and_a_seed_repeats_it(placer_cli):
    command = "replay synthetic --jobs 30 --hosts 8 --load 0.5 --policy random --json --seed"
    first, again, other = (placer_cli(command, seed).json for seed in (1, 1, 2))
    assert (first["synthetic"], first["jobs"]) == (True, 30)
    assert first["offered_load"] == pytest.approx(0.5)
    assert first == again
    assert first["policies"] != other["policies"]


def test_a_cluster_policy_is_applied(placer_cli, jobs):
    jobs.write_text(f"job_id,submit,duration,gpus,priority\nlow,0,{H},8,0\nhigh,10,{H},8,1\n")
    Path("p.toml").write_text("[preemption]\nenabled = true\n")
    run = placer_cli("replay --hosts 1 --policy placer --cluster-policy p.toml --json", jobs)
    assert run.json["policies"]["placer"]["preemptions"] == 1


@pytest.mark.parametrize("finished", [0, 1])
def test_ctrl_c_keeps_the_policies_that_finished(placer_cli, jobs, monkeypatch, finished):
    engine, calls = replaying.Engine, []

    def interrupted(*arguments):
        if len(calls) == finished:
            raise KeyboardInterrupt
        calls.append(arguments)
        return engine(*arguments)

    monkeypatch.setattr(replaying, "Engine", interrupted)
    run = placer_cli("replay --hosts 2 --out out --json", jobs)
    if finished:
        assert (run.code, list(run.json["policies"])) == (130, ["placer"])
        before = Path("out/replay.json").stat().st_ino
        calls.clear()
        assert "is left as it was" in placer_cli("replay --hosts 2 --out out", jobs).err
        assert Path("out/replay.json").stat().st_ino == before
        assert run.json["unfinished"] == ["slurm-tree", "binpack", "spread"]
    else:
        assert (run.code, run.out, Path("out").exists()) == (130, "", False)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--policy binpak", "did you mean binpack?"),
        ("--jobs 5", "leave it out with a file"),
        ("--load 90", "such as 0.9"),
        ("--seed -1", "--seed is '-1'"),
        ("--out jobs.csv", "is a file"),
        ("--out .", "outcomes.parquet is not part of an earlier replay"),
    ],
)
def test_mistakes_are_named(placer_cli, jobs, flags, words):
    Path("outcomes.parquet").write_text("mine")
    run = placer_cli("replay", flags, jobs)
    assert run.code == 2
    assert words in run.err


def test_a_job_that_is_too_big_offers_no_load(placer_cli, jobs):
    found = placer_cli("replay --hosts 2 --policy placer --json", jobs).json
    assert found["offered_load"] == pytest.approx((16 * 2 + 4) / (16 * 4))


def test_a_failure_and_a_misspelt_quota_show_on_the_screen(placer_cli, jobs):
    Path("rules.toml").write_text(
        '[[quotas]]\nname = "nlp"\n[[failures.listed]]\nat_seconds = 2000\nhost = "gpu0000"\n'
    )
    out = placer_cli("replay --hosts 2 --policy placer --cluster-policy rules.toml", jobs).out
    for words in (
        "failures too",
        "restoring one 120 s",
        "no maximum binds 3 jobs",
        "quotas: 'nlp'",
    ):
        assert words in " ".join(out.split())


def test_jobs_are_not_scored_as_run_on_a_presets_made_up_hosts(placer_cli):
    Path("ran.csv").write_text("job_id,submit,duration,gpus,hosts\na,0,60,16,gpu[0001-0002]\n")
    assert placer_cli("replay ran.csv --hosts 4 --policy placer --json").json["as_run"] is None


def test_a_quota_binds_its_jobs_in_any_letter_case(placer_cli):
    Path("h.csv").write_text("job_id,submit,duration,gpus,quota\na,0,60,8,NLP\nb,0,60,8,Nlp\n")
    Path("rules.toml").write_text('[[quotas]]\nname = "nlp"\nmax = 8\n')
    replay = placer.replay_history("h.csv", policies="placer", cluster_policy="rules.toml", hosts=2)
    # There is room for both, but the quota holds one, so the second waits for the first.
    assert replay.outcomes()["start"].tolist() == [0, 60]
