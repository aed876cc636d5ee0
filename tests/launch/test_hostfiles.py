import csv

import pytest

from placer import InputError, load_fabric
from placer.fabric.state.availability import restrict
from placer.launch.files import launch_files
from placer.launch.tables.reading import read_placement
from placer.workload.workload import Workload
from tests.launch.plans import launchable
from tests.workload.jobs import job

SLOTS = [("n3", (0, 1)), ("n1", (3, 2)), ("n2.lab", (1, 0)), ("esac", (3, 2))]
IN_ORDER = [(host, (0, 1)) for host, _ in SLOTS]


@pytest.fixture
def fabric(tmp_path):
    path = tmp_path / "topology.conf"
    path.write_text("SwitchName=@a Nodes=n1,n2.lab\nSwitchName=b Nodes=n3,n4,esac\n")
    return load_fabric(path, gpus_per_host=4)


@pytest.fixture
def files(fabric):
    workload = Workload("toy", job(tp=2, dp=2, pp=2))
    return launch_files(launchable(SLOTS, fabric=fabric, workload=workload))


def read(fabric, text, ranks=8, per_host=None, usual=4):
    return read_placement(text.encode(), "f", fabric, ranks, per_host, per_host or usual)[0].slots


def test_hostfiles(files):
    assert files["hosts.txt"] == "n3\nn1\nn2.lab\nesac\n"
    assert files["slurm.hostfile"] == "n3\nn3\nn1\nn1\nn2.lab\nn2.lab\nesac\nesac\n"
    assert files["mpich.hostfile"] == "n3:2\nn1:2\nn2.lab:2\nesac:2\n"
    assert files["deepspeed.hostfile"] == "n3 slots=2\nn1 slots=2\nn2.lab slots=2\nesac slots=2\n"


def test_ranks_table_has_coordinates_and_keeps_names_as_text(files):
    rows = list(csv.reader(files["ranks.csv"].splitlines()))
    assert rows[0] == ["rank", "host", "gpu", "rail", "leaf", "tp", "cp", "dp", "pp", "ep"]
    assert rows[1 + 2] == ["2", "n1", "3", "3", "'@a", "0", "0", "1", "0", "0"]
    assert rows[1 + 7] == ["7", "esac", "2", "2", "b", "1", "0", "1", "1", "0"]


@pytest.mark.parametrize(
    "name", ["ranks.csv", "hosts.txt", "slurm.hostfile", "mpich.hostfile", "deepspeed.hostfile"]
)
def test_written_files_read_back(fabric, files, name):
    assert read(fabric, files[name]) == (SLOTS if name == "ranks.csv" else IN_ORDER)


@pytest.mark.parametrize(
    ("text", "flags", "slots"),
    [
        ("n3*2\nN1:2", {}, IN_ORDER[:2]),
        ("n3,n1,n4", {"per_host": 2}, IN_ORDER[:2]),
        ("n3 slots=2\nn1 slots=4\nn4 slots=4", {}, IN_ORDER[:2]),
        ("n3 gpus=0-1\nn1 gpus=3,2", {}, SLOTS[:2]),
        ("n3 slots=2\nn1 slots=2 gpus=3,2,1", {}, SLOTS[:2]),
        ("Node;Rank\nn1;3\nn3;0\nn1;2\nn3;1", {}, IN_ORDER[:2]),
        ("n3\nn1", {"usual": 3}, [("n3", (0, 1, 2)), ("n1", (0,))]),
        ("n3\nn1\nn3\nn1", {}, [("n3", (0,)), ("n1", (0,)), ("n3", (1,)), ("n1", (1,))]),
    ],
)
def test_other_peoples_files(fabric, text, flags, slots):
    assert read(fabric, text, 4, **flags) == slots


def test_bare_hosts_run_ranks_on_the_gpus_that_are_free(fabric):
    site = restrict(fabric, ["n1", "n3 gpus=2-3", "n4 gpus=0,3"])
    assert read(site, "n1\nn3\nn4") == [("n1", (0, 1, 2, 3)), ("n3", (2, 3)), ("n4", (0, 3))]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "lists no hosts"),
        ("n1", "room for 4 ranks on 1 host, but the job has 8"),
        ("n1\nn9", "first 'n9'"),
        ("n1\nn3\nn4", "give --ranks-per-host"),
        ("n1 gpus=0-3\nn3 gpus=1-4", "line 2: n3 has no GPU 4"),
        ("rank,host\n0,n1\n0,n3", "line 3: rank 0 is listed again"),
        ("rank,host\n0,n1\n1,n3", "has 2 ranks"),
        ("rank,host,gpu\n" + "".join(f"{r},n1,{r}\n" for r in range(8)), "line 6: gpu is '4'"),
    ],
)
def test_refusals(fabric, text, words):
    with pytest.raises(InputError, match=words):
        read(fabric, text)
