import errno
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer.planning.queue.joint_results import folder_names
from tests.builders import GB, table, tree

pytestmark = pytest.mark.usefixtures("few_samples")

RATE = 50 * GB  # a 400 Gb/s link


def ring(ranks, size):
    return table([(rank, (rank + 1) % ranks, size) for rank in range(ranks)])


def gpus_of(plan):
    return {(host, gpu) for host, gpus in plan.placement.slots for gpu in gpus}


def test_together_beats_one_by_one():
    # Leaves of 2, 1 and 1 hosts. The first job takes the pair, and leaves the heavy one to cross.
    fabric, _ = tree([2, 1, 1], routing="adaptive")
    jobs = {"light": ring(2, GB), "heavy": ring(2, 100 * GB)}
    light = placer.plan(jobs["light"], fabric, objective="bytes")
    heavy = placer.plan(jobs["heavy"], fabric, objective="bytes", background=light)
    assert light.score.tier_bytes + heavy.score.tier_bytes == 2 * 100 * GB

    joint = placer.plan_jobs(jobs, fabric, objective="bytes")
    assert sorted(joint.plans["heavy"].placement.hosts) == ["h0", "h1"]
    assert sum(plan.score.tier_bytes for plan in joint.plans.values()) == 2 * GB
    assert joint.one_by_one["heavy"].tier_bytes == 2 * 100 * GB


def test_together_is_faster_where_uplinks_are_slow(tmp_path):
    # Leaves of 4, 2 and 2 hosts, at 4:1: a small leaf's uplink has half a NIC's speed.
    (tmp_path / "topology.conf").write_text(
        "SwitchName=a Nodes=n[0-3]\nSwitchName=b Nodes=n[4-5]\nSwitchName=c Nodes=n[6-7]\n"
        "SwitchName=s Switches=a,b,c\n"
    )
    flags = {"gpus_per_host": 1, "oversubscription": 4, "uplinks": 1, "routing": "adaptive"}
    fabric = placer.load_fabric(tmp_path / "topology.conf", **flags)
    pairs = [(a, b, 50 * GB) for a in range(4) for b in range(4) if a != b]
    jobs = {"ring": ring(4, 50 * GB), "all-to-all": table(pairs)}
    joint = placer.plan_jobs(jobs, fabric)
    # Split in two, the all-to-all sends 4 flows up a link and the ring 1. Under one leaf they
    # send 3 and 1 through each NIC.
    flow = 50 * GB / RATE
    before = [score.comm_seconds for score in joint.one_by_one.values()]
    after = [plan.score.comm_seconds for plan in joint.plans.values()]
    assert before == pytest.approx([flow, 4 * flow / 0.5])
    assert after == pytest.approx([flow / 0.5, 3 * flow])
    assert sorted(joint.plans["all-to-all"].placement.hosts) == ["n0", "n1", "n2", "n3"]


def test_each_plan_is_scored_beside_all_the_others():
    # Three leaves of 2 hosts: two jobs of 3 must share a leaf, and its uplink.
    fabric, _ = tree([2, 2, 2], routing="adaptive")
    joint = placer.plan_jobs({"a": ring(3, GB), "b": ring(3, GB)}, fabric)
    for name, other in ("ab", "ba"):
        plan = joint.plans[name]
        assert plan.background.plans == (other,)
        alone = placer.evaluate(plan.workload, plan.placement, fabric)
        assert plan.score.comm_seconds >= alone.score.comm_seconds
        assert plan.background.busiest_link_share > 0


@settings(max_examples=5)
@given(st.lists(st.integers(2, 5), min_size=2, max_size=3))
def test_no_gpu_is_given_twice_and_only_jobs_that_cannot_fit_wait(sizes):
    fabric, _ = tree([3, 2, 3], routing="adaptive")
    jobs = {f"j{at}": ring(size, GB) for at, size in enumerate(sizes)}
    joint = placer.plan_jobs(jobs, fabric, objective="bytes")
    free, admitted = 8, []
    for name, size in zip(jobs, sizes, strict=True):
        if size <= free:
            free, admitted = free - size, [*admitted, name]
    assert list(joint.plans) == admitted
    assert len(set().union(*map(gpus_of, joint.plans.values()))) == 8 - free


QUEUE = """name,model,gpus,tp,pp,traffic,priority,command
../low one,llama-8b,16,8,1,,-1,
high,llama-8b,16,8,2,,5,python high.py
table,,,,,t.csv,,
"""


@pytest.fixture
def queue(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/t.csv").write_text("src,dst,bytes\n0,7,1000\n")
    (tmp_path / "in/q.csv").write_text(QUEUE)
    return tmp_path / "in/q.csv"


def test_a_preset_holds_all_and_each_job_gets_a_folder(placer_cli, queue):
    result = placer_cli("plan --json --out out --jobs", queue).json
    assert [job["name"] for job in result["jobs"]] == ["high", "table", "../low one"]
    assert result["waiting"] == []
    assert {"parallelism", "solver", "score", "baselines", "assumptions"} <= set(result["jobs"][0])
    assert sorted(path.name for path in Path("out").glob("*/")) == ["high", "low-one", "table"]
    plans = [placer.load_plan(path) for path in sorted(Path("out").glob("*/"))]
    assert len(set().union(*map(gpus_of, plans))) == 16 + 16 + 8
    assert [plan.launch.command for plan in plans[:2]] == ["python high.py", "python train.py"]


def test_the_lowest_priority_waits_and_loses_its_earlier_plan(placer_cli, queue):
    pd.read_csv(queue).to_parquet(parquet := queue.with_suffix(".parquet"))
    assert placer_cli("plan --jobs", parquet).code == 0
    Path("placement/low-one/mine.txt").write_text("kept")
    run = placer_cli("plan --hosts 2 --jobs", parquet)
    assert run.code == 0
    assert max(map(len, run.out.splitlines())) <= 80
    assert run.out.index("- ../low one (priority -1): The job needs 16") < run.out.index(
        "- table ("
    )
    left = sorted(path.name for path in Path("placement/low-one").glob("[!.]*"))
    assert left == ["mine.txt", "previous-plan.json"]
    assert placer_cli("plan --jobs", parquet).code == 0


def test_it_exits_with_3_only_if_no_job_fits(placer_cli, queue):
    queue.write_text("job_id,model,gpus\na,llama-8b,64\nb,llama-405b,8\n")
    run = placer_cli("plan --hosts 2 --jobs", queue)
    assert (run.code, Path("placement").exists()) == (3, False)
    assert "No job fits" in run.err


def test_small_jobs_on_one_host_get_ports_of_their_own():
    fabric = placer.load_fabric(hosts=1)
    joint = placer.plan_jobs({"a": ring(4, GB), "b": ring(4, GB)}, fabric, image="train:1")
    assert [plan.launch.master_port for plan in joint.plans.values()] == [29500, 29501]


def test_jobs_that_sbatch_will_launch_get_hosts_of_their_own():
    joint = placer.plan_jobs(dict.fromkeys("abc", ring(2, GB)), placer.load_fabric(hosts=2))
    assert sorted(plan.placement.hosts for plan in joint.plans.values()) == [
        ["gpu0000"],
        ["gpu0001"],
    ]
    assert "2 partly held by other jobs, and job.sbatch takes whole" in joint.waiting[0].reason


def test_a_failed_save_leaves_every_earlier_plan(tmp_path, monkeypatch):
    fabric, _ = tree([2, 2, 2])
    placer.plan_jobs({"a": ring(2, GB)}, fabric).save(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    joint = placer.plan_jobs(dict.fromkeys("abc", ring(2, 2 * GB)), fabric)
    syncs = iter(range(70))  # the third plan's files come later

    def fill_the_disk(_):
        if next(syncs, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", fill_the_disk)
    with pytest.raises(placer.InputError, match="No space left"):
        joint.save(tmp_path)
    assert [path.name for path in tmp_path.glob("*/")] == ["a"]
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before
    assert json.loads(before[tmp_path / "a/plan.json"])["background"] is None


@given(st.lists(st.text(max_size=80), max_size=6, unique=True))
def test_folder_names_are_plain_and_distinct(names):
    folders = list(folder_names([*names, "A", "a", "..", "a/"]).values())
    assert len({folder.casefold() for folder in folders}) == len(folders)
    for folder in folders:
        assert Path(folder).name == folder
        assert folder[0] not in ".-"
        assert len(folder.encode()) <= 255


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("name,model,gpus\na,llama-8b,8\na,llama-8b,8", "", "line 3: an earlier job is also"),
        ("name,model,gpus\n,llama-8b,8", "", "line 2: the job has no name"),
        ("name,gpus\na,8", "", "line 2: 'a' gives no workload"),
        ("name,model,traffic\na,llama-8b,t.csv", "", "gives model and traffic"),
        ("name,traffic,tp\na,t.csv,2", "", "tp does not apply"),
        ("name,model,gpus\na,lama-8b,8", "", "did you mean llama-8b?"),
        ("name,model,gpus\na,llama-8b,many", "", "line 2: 'a': gpus is 'many'"),
        ("name,model,gpus,tp\na,llama-8b,8,3", "", "does not divide"),
        ("name,model,gpus,priority\na,llama-8b,8,top", "", "priority is 'top'"),
        ("name,model\na,llama-8b", "", "line 2: A model needs a size"),
        ("model,gpus\nllama-8b,8", "", "no header row"),
        ("name,model,gpus\n" + "a,llama-8b,8\n" * 101, "", "101 jobs, past the limit of 100"),
        ("name,model,gpus\na,llama-8b,8", "--gpus 8", "leave out --gpus"),
    ],
)
def test_mistakes_are_named(placer_cli, queue, text, flags, words):
    queue.write_text(text)
    run = placer_cli(f"plan {flags} --jobs", queue)
    assert run.code == 2
    assert words in run.err


def test_plans_made_alone_are_warned_of(placer_cli):
    placer_cli("plan --model llama-8b --gpus 8 --hosts 1 --out placement/old")
    Path("queue.csv").write_text("name,model,gpus\na,llama-8b,4\nb,llama-8b,4\n")
    notes = placer_cli("plan --jobs queue.csv --hosts 1 --json").json["assumptions"]
    assert "on these GPUs: old." in notes[0]
