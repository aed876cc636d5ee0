import networkx as nx
import pytest

from placer.errors import InputError
from placer.fabric.description import Description
from placer.fabric.design.cabling import cabling_table
from placer.fabric.graph import compile_fabric
from placer.fabric.load import load_fabric, presets

pytestmark = pytest.mark.usefixtures("few_samples")


def described_graph(fabric):
    """The cables that the format's rules give, counted from the description alone."""
    description, graph = fabric.description, nx.MultiGraph()
    copies = {switch.name: switch.copies for switch in description.switches}

    def name(entry, copy):
        return f"{entry}/{copy}" if copies[entry] > 1 else entry

    for link, cables in zip(description.links, fabric.switches.cables.tolist(), strict=True):
        graph.add_edges_from(
            [name(end, k * copies[end] // cables) for end in (link.lower, link.upper)]
            for k in range(cables)
        )
    for host, leaves in zip(fabric.hosts, fabric.nic_leaf.tolist(), strict=True):
        graph.add_edges_from(
            (host, name(description.switches[leaf].name, plane))
            for leaf in leaves
            for plane in range(description.host.nic_ports)
        )
    return graph


@pytest.mark.parametrize("preset", presets())
def test_the_table_rebuilds_each_preset(preset):
    fabric = load_fabric(preset)
    if len(fabric.hosts) > 1100:  # Keeps NetworkX quick, and leaves the last group partly filled.
        fabric = load_fabric(
            preset, hosts=1100 - 1100 % (fabric.domain_gpus // fabric.gpus_per_host)
        )
    table = cabling_table(fabric)
    ends = [
        pair
        for side in ("lower", "upper")
        for pair in zip(
            table[f"{side}_device"].tolist(),
            map(str, table[f"{side}_port"].tolist()),
            strict=True,
        )
    ]
    assert len(set(ends)) == len(ends)

    graph = nx.MultiGraph()
    graph.add_edges_from(zip(table.lower_device.tolist(), table.upper_device.tolist(), strict=True))
    switches, links = fabric.counts()
    host = fabric.description.host
    assert len(graph) == len(fabric.hosts) + sum(switches)
    assert len(table) == len(fabric.hosts) * host.nic_count * host.nic_ports + links
    assert {graph.degree(name) for name in fabric.hosts} == {host.nic_count * host.nic_ports}
    assert nx.utils.graphs_equal(graph, described_graph(fabric))
    assert nx.is_connected(graph)
    assert table.groupby("tier").upper_device.nunique().tolist() == list(switches)

    uplinks = table[table.tier > 0]
    first_up = uplinks.lower_port.astype(int).groupby(uplinks.lower_device).min()
    last_down = table.groupby("upper_device").upper_port.max()
    assert (first_up > last_down.reindex(first_up.index, fill_value=0)).all()


def small(**changes):
    """Two hosts of two NICs, a leaf for each rail, and two spines."""
    parts = {
        "name": "small",
        "host": {"gpus": 2},
        "switches": [{"name": "a", "ports": 8}, {"name": "b"}, {"name": "s", "copies": 2}],
        "links": [{"lower": "b", "upper": "s", "gbps": 800}, {"lower": "a", "upper": "s"}],
        "hosts": [{"names": "h[1-2]", "leaves": ["a", "b"]}],
    }
    return compile_fabric(Description(**parts | changes))


def test_every_row_of_a_small_fabric():
    rows = cabling_table(small()).iloc[:, :7].to_numpy().tolist()
    assert rows == [
        ["h1", "nic0", "a", 1, 0, 400, 0],
        ["h1", "nic1", "b", 1, 0, 400, 1],
        ["h2", "nic0", "a", 2, 0, 400, 0],
        ["h2", "nic1", "b", 2, 0, 400, 1],
        # Only a has a radix, so only its uplinks leave room below.
        ["a", "7", "s/0", 1, 1, 400, 0],
        ["a", "8", "s/1", 1, 1, 400, 0],
        ["b", "3", "s/0", 2, 1, 800, 1],
        ["b", "4", "s/1", 2, 1, 800, 1],
    ]


def test_planes_keep_apart_up_to_the_spines():
    table = cabling_table(
        small(
            host={"gpus": 2, "nic_ports": 2, "nic_names": ["mlx5_0", "mlx5_3"]},
            switches=[{"name": name, "copies": 2} for name in "abs"] + [{"name": "core"}],
            links=[{"lower": low, "upper": up} for low, up in ("as", "bs", ("s", "core"))],
        )
    )
    assert table.lower_port[:4].tolist() == ["mlx5_0/1", "mlx5_0/2", "mlx5_3/1", "mlx5_3/2"]
    assert table.upper_device[:4].tolist() == ["a/0", "a/1", "b/0", "b/1"]
    assert set(table.gbps[table.tier == 0]) == {200}
    assert table.plane.tolist() == [0, 1] * 7
    # A spine serves both rails.
    assert table.rail.isna().tolist() == [False] * 12 + [True] * 2


def test_standby_failed_and_slow_cables_are_marked():
    table = cabling_table(
        small(
            links=[
                {"lower": "a", "upper": "s", "spanning_tree": True},
                {"lower": "b", "upper": "s", "down": [1], "assumed": True},
            ],
            hosts=[
                {"names": "h1", "leaves": ["a", "b"], "down_nics": [1]},
                {"names": "h2", "leaves": ["a", "b"], "nic_gbps": [100, 400]},
            ],
        )
    )
    assert table.state[:4].tolist() == ["active", "failed", "active", "active"]
    assert table.state[4:].tolist() == ["active", "standby", "active", "failed"]
    assert table.gbps[:4].tolist() == [400, 400, 100, 400]
    assert table.assumed.tolist() == [False] * 6 + [True] * 2


def test_a_name_that_two_switches_have_is_refused():
    switches = [{"name": "a"}, {"name": "b"}, {"name": "s", "copies": 2}, {"name": "s/1"}]
    with pytest.raises(InputError, match="'s/1' names both"):
        cabling_table(small(switches=switches))
