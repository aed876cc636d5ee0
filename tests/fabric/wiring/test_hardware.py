import pytest

from placer import InputError
from tests.fabric.samples import BLOCKS, ib_records, rail_cables

RECIPE = "[clos]\nhosts = 2\n[host]\ngpus = 2\n"


@pytest.fixture
def matrix(tmp_path):
    """Four GPUs, each beside one NIC, whose columns are not in name order."""
    nics = [3, 0, 2, 1]
    titles = [*(f"GPU{x}" for x in range(4)), *(f"mlx5_{x}" for x in nics)]
    rows = [
        [f"GPU{gpu}"]
        + ["X" if gpu == other else "NV18" for other in range(4)]
        + ["PIX" if gpu == at else "SYS" for at in range(4)]
        for gpu in range(4)
    ]
    (tmp_path / "topo").write_text("".join("\t".join(x) + "\n" for x in [["", *titles], *rows]))
    return tmp_path / "topo"


def test_host_files_describe_the_host_and_flags_still_win(fabric_from, matrix):
    host = fabric_from(BLOCKS, host_topology=matrix, socket_ifname="eth0").description.host
    assert [host.nic_names[nic][-1] for nic in host.nic_of_gpu] == list("3021")
    assert host.socket_ifname == "eth0"
    fabric = fabric_from(BLOCKS, host_topology=[matrix], nics_per_host=2)
    assert (fabric.nearest_nic[0].tolist(), fabric.description.host.nic_names) == ([0, 0, 1, 1], ())


def test_host_files_line_up_with_a_dumps_adapters(fabric_from, matrix):
    fabric = fabric_from(ib_records(rail_cables()), host_topology=matrix)
    leaves = [fabric.switches.names[leaf] for leaf in fabric.gpu_leaf[0]]
    assert leaves == ["sw-a3", "sw-a0", "sw-a2", "sw-a1"]
    two_rails = [cable for cable in rail_cables() if cable[0][-1] in "01"]
    with pytest.raises(InputError, match="have 2 NICs, but --host-topology gives 4"):
        fabric_from(ib_records(two_rails), host_topology=matrix)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("gpu_nics = [0]", "for each of the 2 GPUs"),
        ("gpu_nics = [0, 2]", "a NIC from 0 to 1"),
        ('nic_names = ["mlx5_0"]', "1 names for 2 NICs"),
    ],
)
def test_lists_must_match_the_counts(fabric_from, line, words):
    with pytest.raises(InputError, match=words):
        fabric_from(RECIPE + line)
