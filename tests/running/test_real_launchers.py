"""`placer run` outside Slurm, with launchers that reach the fake hosts over a stand-in for ssh."""

import importlib.util
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import placer
from benchmarks.slurm import Sandbox, has_sandbox
from tests.launch.rig import TOPOLOGY, add_hosts, leaf_changes

HOSTS = ["n1", "n2", "n3", "n4"]
TRAIN = """\
import os, socket, sys
rank = os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
os.write(1, f"seen {rank} {socket.gethostname()} {sys.argv[-1]}\\n".encode())
"""


@pytest.fixture(scope="module")
def hosts(needs, tmp_path_factory):
    needs(has_sandbox(), "root, namespaces and iproute2")
    with Sandbox(tmp_path_factory.mktemp("hosts")) as sandbox:
        add_hosts(sandbox)
        (sandbox.folder / "topology.conf").write_text(TOPOLOGY)
        sandbox.env["PLACER_FABRIC"] = str(sandbox.folder / "topology.conf")
        yield sandbox


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    (tmp_path / "hostfile").write_text("".join(f"{host} slots=1\n" for host in HOSTS))
    return tmp_path


def check(output, folder):
    """The job is a ring of replicas, which need cross the spine only there and back."""
    order = [host for _, host in sorted(re.findall(r"seen (\d) (\S+) --last", output))]
    assert order == list(placer.load_plan(*folder.glob("placer-runs/*")).placement.hosts), output
    assert (order[0], leaf_changes(order)) == ("n1", 2)
    assert output.count("placer: reordered 4 hosts") == 1


def run_on(sandbox, host, folder, line):
    run = sandbox.run("on-host", host, "placer", "run", "--", *line.split(), cwd=folder)
    assert run.returncode == 0, run.stderr
    return run.stdout + run.stderr


def test_open_mpi(hosts, needs, folder):
    needs(shutil.which("mpirun.openmpi"), "Open MPI")
    line = "mpirun.openmpi --hostfile hostfile --mca btl self --bind-to none python train.py --last"
    check(run_on(hosts, "n1", folder, line), folder)


def test_deepspeed(hosts, needs, folder):
    needs(importlib.util.find_spec("deepspeed") and shutil.which("pdsh"), "DeepSpeed and pdsh")
    line = "deepspeed --hostfile hostfile --master_addr n1 train.py --last"
    check(run_on(hosts, "n1", folder, line), folder)


@pytest.mark.parametrize("launcher", ["accelerate", "ft_launcher"])
def test_a_launcher_that_starts_on_each_host(hosts, folder, launcher):
    if not shutil.which(launcher):
        pytest.skip(f"needs {launcher}, which .ci/run does not install")
    lines = {
        "accelerate": "accelerate launch --multi_gpu --num_machines 4 --num_processes 4 "
        "--machine_rank {} --main_process_ip n1 --main_process_port 29600",
        "ft_launcher": "ft_launcher --nnodes 4 --nproc-per-node 1 --rdzv-endpoint n1:29601",
    }

    def start(at):
        line = f"{lines[launcher].format(at)} train.py --last".split()
        words = ("SLURM_JOB_NODELIST=n[1-4]", "on-host", HOSTS[at], "placer", "run", "--", *line)
        run = hosts.run(*words, cwd=folder)
        return run.stdout + run.stderr

    with ThreadPoolExecutor(len(HOSTS)) as threads:
        check("".join(threads.map(start, range(len(HOSTS)))), folder)
