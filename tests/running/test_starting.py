"""What `placer run` makes of a launch line, and what it leaves alone."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from placer.rendezvous.binding import NEAR_GPU
from placer.rendezvous.planner import HostOrder, Planner
from placer.running.starting import rewritten

RUN = [sys.executable, "-m", "placer", "run"]
SRUN_HELP = """\
  -l, --label                 prepend task number to lines of stdout/err
  -m, --distribution=type     distribution method for processes to nodes
  -N, --nodes=N               number of nodes on which to run (N = min[-max])
  -n, --ntasks=ntasks         number of tasks to run
      --ntasks-per-node=n     number of tasks to invoke on each node
  -K, --kill-on-bad-exit      kill the job if any task terminates with a
  -w, --nodelist=hosts...     request a specific list of hosts
      --exclusive[=user]      for job allocation, this allocates nodes in
      --container-image=[USER@][REGISTRY#]IMAGE[:TAG]|PATH
"""


def test_streams_variables_and_the_exit_code_pass_through(tmp_path):
    command = ["sh", "-c", "cat; env -0 >&3; echo oops >&2; grep SigIgn /proc/self/status; exit 7"]

    def start(words):
        redirect = ["sh", "-c", 'exec "$@" 3>variables', "sh"]
        done = subprocess.run(
            [*redirect, *words],
            input=b"\xff in\n",
            capture_output=True,
            cwd=tmp_path,
            env={"PATH": os.environ["PATH"], "ODD": "a\nb"},
        )
        return done.returncode, done.stdout, (tmp_path / "variables").read_bytes(), done.stderr

    *alone, errors = start(command)
    *wrapped, both = start([*RUN, "--no-such-flag", "--", *command])
    assert wrapped == alone
    assert both.splitlines()[1:] == errors.splitlines()
    assert both.startswith(b"placer: kept the launcher's order, because sh is none of srun")


def test_a_signal_reaches_the_job():
    script = "trap 'echo saving; exit 3' USR1; echo ready; while :; do sleep 0.05; done"
    with subprocess.Popen([*RUN, "--", "sh", "-c", script], stdout=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"ready\n"
        job.send_signal(signal.SIGUSR1)
        assert (job.stdout.read(), job.wait()) == (b"saving\n", 3)


def test_a_missing_program_ends_as_in_a_shell():
    assert subprocess.run([*RUN, "--", "no-such-program"], capture_output=True).returncode == 127


@pytest.fixture
def rewrite(tmp_path, monkeypatch):
    """Rewrites a line in an allocation of n1 to n3, with a planner that swaps the last two."""
    monkeypatch.chdir(tmp_path)
    for name, text in (("srun", SRUN_HELP), ("mpirun", "mpirun (Open MPI) 4.1.4")):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{text}'\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setattr("placer.running.attempt._PROGRAM", [shutil.which("true")])
    monkeypatch.setattr(Planner, "ask", lambda *_: HostOrder([0, 2, 1], "swapped."))
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n[1-3]", "PATH": str(tmp_path)}
    return lambda line, *flags, **more: rewritten(flags, shlex.split(line), job | more)


@pytest.mark.parametrize(
    ("options", "variables", "kept", "tasks"),
    [
        ("", {"SLURM_NTASKS": "6"}, "", 2),
        ("-N3 -n 12 -lK", {}, "-lK", 4),
        ("--ntasks-per-node 2 --exclusive", {}, "--ntasks-per-node 2 --exclusive", 2),
        ("--container-image a#b --nodes=3 --ntasks=9", {}, "--container-image a#b", 3),
    ],
)
def test_srun_keeps_all_but_the_flags_that_set_the_order(rewrite, options, variables, kept, tasks):
    typed = f"srun {options} python train.py -n 5 -N"
    line, _ = rewrite(typed, **variables)
    hostfile = Path("placer-runs/7.0/srun.hostfile").absolute()
    own = f"--distribution=arbitrary --nodelist={hostfile} --ntasks={3 * tasks}"
    assert list(line.words) == f"srun {kept} {own} python train.py -n 5 -N".split()
    assert hostfile.read_text().split() == ["n1"] * tasks + ["n3"] * tasks + ["n2"] * tasks


@pytest.mark.parametrize(
    ("typed", "why"),
    [
        ("srun -w n1 python x.py", "-w chooses the hosts"),
        ("srun -N2 python x.py", "uses 2 of the job's 3 hosts"),
        ("srun -n4 python x.py", "4 tasks do not spread evenly"),
        ("srun -m cyclic -n6 python x.py", "already has a distribution"),
        ("srun -n3 python x.py : -n1 python y.py", "heterogeneous"),
        ("srun --new-flag value python x.py", "whether --new-flag takes a value"),
        ("srun -l", "no command follows"),
        ("mpirun -np 6 --map-by node ./x", "does not simply fill"),
        ("mpirun -H n1:2,n2:1,n3:2 ./x", "same stated number of slots"),
        ("deepspeed --hostfile missing x.py", "missing"),
        ("deepspeed --include n1 x.py", "--include chooses"),
    ],
)
def test_a_line_that_cannot_be_ordered_starts_as_typed(rewrite, typed, why):
    line, message = rewrite(typed)
    assert (list(line.words), line.variables) == (typed.split(), {})
    assert message.startswith("kept the launcher's order, because")
    assert why in message


def test_a_folder_that_cannot_be_written_stops_nothing(rewrite, tmp_path):
    (tmp_path / "placer-runs").touch()
    line, message = rewrite("srun -n3 python x.py")
    hostfile = Path(line.words[2].removeprefix("--nodelist="))
    assert (hostfile.read_text().split(), message) == (["n1", "n3", "n2"], "swapped.")
    shutil.rmtree(hostfile.parent)


def test_ranks_are_bound_only_if_asked(rewrite):
    line = "srun -n6 python x.py"
    assert not any(NEAR_GPU in word for word in rewrite(line)[0].words)
    assert any(NEAR_GPU in word for word in rewrite(line, "--bind")[0].words)


@pytest.mark.parametrize(("visible", "gpu"), [("", 1), ("5,2", 2), ("3", 3)])
def test_a_bound_rank_runs_on_the_cpus_of_its_own_gpu(tmp_path, visible, gpu):
    cpu = max(os.sched_getaffinity(0))
    device = tmp_path / f"0000:{gpu}b:00.0"
    device.mkdir()
    (device / "numa_node").write_text("-1\n")
    (device / "local_cpulist").write_text(f"{cpu}\n")
    (tmp_path / "nvidia-smi").write_text('#!/bin/sh\necho "00000000:${1#--id=}B:00.0"\n')
    (tmp_path / "nvidia-smi").chmod(0o755)
    script = NEAR_GPU.replace("printf /sys/bus/pci/devices/", f"printf {tmp_path}/")
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "LOCAL_RANK": "1"}
    printed = subprocess.check_output(
        ["sh", "-ec", script, "sh", "grep", "Cpus_allowed_list", "/proc/self/status"],
        env=variables | {"CUDA_VISIBLE_DEVICES": visible},
    )
    assert printed.split()[1] == str(cpu).encode()
