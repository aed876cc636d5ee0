"""The plug-in under real torchrun, on fake hosts whose odd and even numbers are under two leaves.

PLACER_TEST_PYTHON names another Python, with its own torch and `pip install --no-deps` of placer.
"""

import importlib.util
import itertools
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import placer
from benchmarks.slurm import Sandbox, has_sandbox
from tests.launch.rig import ALL_REDUCE, add_hosts, add_warm_torchrun, leaf_changes

PYTHON = os.environ.get("PLACER_TEST_PYTHON", sys.executable)
PROGRAM = str(Path(sys.executable).with_name("placer"))
SHOW = "echo seen $GROUP_RANK $(uname -n) $MASTER_ADDR:$MASTER_PORT"
MEGATRON = ["--tensor-model-parallel-size", "1", "--pipeline-model-parallel-size", "1"]
_PORTS = itertools.count(29400)


@pytest.fixture(scope="module")
def hosts(needs, tmp_path_factory):
    needs(has_sandbox() and importlib.util.find_spec("torch"), "root, iproute2 and PyTorch")
    with Sandbox(tmp_path_factory.mktemp("hosts")) as sandbox:
        add_hosts(sandbox)
        sandbox.env["PLACER_PROGRAM"] = PROGRAM
        add_warm_torchrun(sandbox, PYTHON)
        yield sandbox


def torchrun(host, count, *flags):
    leaf = "odd" if int(host[1:]) % 2 else "even"
    return [
        f"SLURM_TOPOLOGY_ADDR=spine.{leaf}.{host}",
        "SLURM_TOPOLOGY_ADDR_PATTERN=switch.switch.node",
        *("on-host", host, "warm-torchrun", f"--nnodes={count}", *flags),
    ]


def elastic():
    return "--rdzv-backend=placer", f"--rdzv-endpoint=n1:{next(_PORTS)}", "--no-python"


def start_all(sandbox, folder, lines):
    with ThreadPoolExecutor(len(lines)) as threads:
        runs = list(threads.map(lambda words: sandbox.run(*words, cwd=folder), lines))
    assert not any(run.returncode for run in runs), [run.stderr for run in runs]
    return runs


def order_in(text):
    return [host for _, host in sorted(re.findall(r"seen (\d+) (\S+)", text))]


def said(runs):
    return [x for run in runs for x in run.stderr.splitlines() if x.startswith("placer:")]


def test_a_ring_crosses_the_spine_twice_and_still_reduces(hosts, tmp_path):
    names, flags = ["n1", "n2", "n3", "n4"], elastic()
    worker = ("sh", "-c", f'{SHOW}; exec "{PYTHON}" -c "$0"', ALL_REDUCE, *MEGATRON)
    runs = start_all(hosts, tmp_path, [torchrun(x, 4, *flags, *worker) for x in names])
    output = "".join(run.stdout for run in runs)
    order = order_in(output)
    assert (leaf_changes(names), leaf_changes(order), order[0]) == (4, 2, "n1")
    assert output.count(f"total={1 + 2 + 3 + 4}\n") == 4
    (line,) = said(runs)
    assert line.startswith("placer: reordered 4 hosts")
    assert said([runs[names.index(order[0])]]) == [line]
    (folder,) = tmp_path.glob("placer-runs/*")
    assert list(placer.load_plan(folder).placement.hosts) == order
    assert (folder / "launch.txt").read_text().splitlines() == [f"# {line}", *order]


def test_a_static_job_keeps_its_master(hosts, tmp_path):
    flags = ("--rdzv-backend=placer", "--master-addr=n4", f"--master-port={next(_PORTS)}")
    names, worker = ["n4", "n1", "n2", "n3"], ("--no-python", "sh", "-c", SHOW)
    lines = [torchrun(x, 4, f"--node-rank={at}", *flags, *worker) for at, x in enumerate(names)]
    output = "".join(run.stdout for run in start_all(hosts, tmp_path, lines))
    order = order_in(output)
    assert (order[0], leaf_changes(order)) == ("n4", 2)
    assert output.count(f" n4:{flags[2].partition('=')[2]}\n") == 4


@pytest.mark.skipif(sys.executable != PYTHON, reason="older torchruns take port 29500 themselves")
def test_jobs_of_one_host_can_run_side_by_side(hosts, tmp_path):
    worker = f"touch $$$$.up; until [ $(ls *.up | wc -l) = 2 ]; do sleep 0.05; done; {SHOW}"
    line = torchrun(
        "n1", 1, "--rdzv-backend=placer", "--no-python", "timeout", "30", "sh", "-c", worker
    )
    first, second = start_all(hosts, tmp_path, [line, line])
    assert first.stdout != second.stdout, "each has a port of its own"


def test_survivors_keep_their_ranks_and_the_newcomer_takes_the_gap(hosts, tmp_path):
    # Like a collective, a worker fails when a peer has gone, and ends when all are there again.
    # torchrun reads $$ as $.
    worker = f"""echo $PPID $$$$ >{tmp_path}/$(uname -n).pid
    if [ ! -e {tmp_path}/lost ]; then
      {SHOW} >>{tmp_path}/before
      until [ -e {tmp_path}/lost ]; do sleep 0.1; done; exit 1
    fi
    {SHOW} >>{tmp_path}/after"""
    beats = "--rdzv-conf=keep_alive_interval=1,keep_alive_max_attempt=3"
    flags = ("--max-restarts=3", beats, *elastic(), "sh", "-c", worker)
    before, after = tmp_path / "before", tmp_path / "after"

    def start(host):
        hosts.start(host, f"PLACER_PLAN_FLAGS=--out {tmp_path}/runs", *torchrun(host, 4, *flags))

    def wait_for_four(path):
        hosts.wait_for(lambda: path.exists() and path.read_text().count("\n") == 4, "n1")
        return order_in(path.read_text())

    for host in ("n1", "n2", "n3", "n4"):
        start(host)
    first = wait_for_four(before)
    hosts.run("kill", "-KILL", *(tmp_path / "n2.pid").read_text().split()).check_returncode()
    (tmp_path / "lost").touch()
    start("n6")
    assert wait_for_four(after) == ["n6" if host == "n2" else host for host in first]
    assert len(list(tmp_path.glob("runs/*/launch.txt"))) == 2


BROKEN_PLANNERS = {
    "crashes": ("kill -SEGV $$", "", "ended with code -11"),
    "hangs": ("exec sleep 600", "--time-limit 1", "longer than --time-limit"),
    "lies": ("""echo '{"order": [1, 1], "message": ""}'""", "", "not an order of these hosts"),
    "is missing": (None, "", "cannot be run"),
    "lacks a host": (f'exec {PROGRAM} "$@"', "--fabric site.conf", "does not have n2"),
}


@pytest.mark.parametrize(("script", "flags", "why"), BROKEN_PLANNERS.values(), ids=BROKEN_PLANNERS)
def test_the_job_starts_in_its_usual_order_if_the_planner(hosts, tmp_path, script, flags, why):
    (tmp_path / "site.conf").write_text("SwitchName=a Nodes=n1,n3\n")
    if script:
        (tmp_path / "planner").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "planner").chmod(0o755)
    variables = f"PLACER_PROGRAM={tmp_path}/planner", f"PLACER_PLAN_FLAGS={flags}"
    worker = (*elastic(), "sh", "-c", SHOW)
    runs = start_all(
        hosts, tmp_path, [[*variables, *torchrun(x, 2, *worker)] for x in ("n2", "n1")]
    )
    assert order_in("".join(run.stdout for run in runs)) == ["n1", "n2"]
    (line,) = said(runs)
    assert line.startswith("placer: kept the launcher's order, because ")
    assert why in line
