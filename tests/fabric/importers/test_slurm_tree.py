from collections import Counter

import numpy as np
import pytest

from placer import InputError, load_fabric

LEAVES = "SwitchName=l0 Nodes=n[1-2,5]\nSwitchName=l1 Nodes=n[3-4]\n"
TREE = LEAVES + "SwitchName=top Switches=l[0-1]\n"


def leaf_of(fabric):
    leaves = [fabric.switches.names[leaf] for leaf in fabric.nic_leaf[:, 0]]
    return dict(zip(fabric.hosts, leaves, strict=True))


def uplinks(fabric, name):
    """The cables up from a switch, and their total speed."""
    switches = fabric.switches
    mine = switches.lower == switches.names.index(name)
    return switches.cables[mine].sum(), pytest.approx((switches.cables * switches.gbps)[mine].sum())


@pytest.mark.parametrize(
    "text",
    [
        TREE,
        "SwitchName=top Switches=l0,l1 LinkSpeed=100\n" + LEAVES,
        'switchname = l0 NODES = "n1,n2,n5" # rack 1\n\n' + TREE.split("\n", 1)[1],
        TREE.replace("Nodes=n[1-2,5]", "\\\n  Nodes=n1,\\ # first\n  n[2,5]"),
        "$ scontrol show topology\n"
        + LEAVES.replace(" Nodes", " Level=0 LinkSpeed=1 Nodes")
        + "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-5] Switches=l[0-1]\n",
        "Include racks.conf\nSwitchName=top Switches=l[0-1]\n",
    ],
)
def test_spellings_of_one_tree(fabric_from, tmp_path, text):
    (tmp_path / "racks.conf").write_text(LEAVES)
    fabric = fabric_from(text)
    assert leaf_of(fabric) == {"n1": "l0", "n2": "l0", "n3": "l1", "n4": "l1", "n5": "l0"}
    assert fabric.counts() == ((2, 1), 2)


def test_default_cabling_gives_every_leaf_a_cable_to_each_spine(fabric_from):
    fabric = fabric_from(TREE)
    # The fuller leaf has 3 hosts of 8 NICs.
    assert uplinks(fabric, "l0") == uplinks(fabric, "l1") == (24, 24 * 400)
    assert "24 spines" in fabric.assumptions[0]


def test_uplinks_and_oversubscription_set_cables_and_bandwidth(fabric_from):
    assert uplinks(fabric_from(TREE, uplinks=4), "l0") == (4, 24 * 400)
    assert uplinks(fabric_from(TREE, oversubscription="3:1"), "l0") == (8, 24 * 400 / 3)
    assert uplinks(fabric_from(TREE, oversubscription=3), "l1") == (8, 16 * 400 / 3)


def test_each_tier_has_its_own_ratio(fabric_from):
    fabric = fabric_from(TREE + "SwitchName=core Switches=top\n", oversubscription="2,5")
    assert uplinks(fabric, "top")[1] == 40 * 400 / 2 / 5


def test_rails_split_each_leaf(fabric_from):
    fabric = fabric_from(TREE, rails=4)
    names = [fabric.switches.names[leaf] for leaf in fabric.nic_leaf[0]]
    assert names == [f"l0/rail{nic // 2}" for nic in range(8)]
    assert uplinks(fabric, "l0/rail3") == (6, 6 * 400)


def test_a_host_on_two_leaves_shares_its_nics_between_them(fabric_from):
    fabric = fabric_from("SwitchName=a Nodes=n1\nSwitchName=b Nodes=n1\nSwitchName=empty\n")
    assert fabric.nic_leaf.tolist() == [[0] * 4 + [1] * 4]


@pytest.mark.parametrize("nodes", ["n1,n01", "n01,n1"])
def test_name_order_does_not_depend_on_the_file(fabric_from, nodes):
    assert fabric_from(f"SwitchName=a Nodes=n10,{nodes}").hosts == ("n01", "n1", "n10")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TREE + "SwitchName=l0 Nodes=n9", "line 4: switch 'l0' is defined again"),
        (LEAVES + "SwitchName=top Switches=l[0-2]", "line 3: 'l2' is under 'top'"),
        (LEAVES + "SwitchName=top Switches=l0 Nodes=n9", "line 3: .*both Nodes and Switches"),
        (LEAVES + "SwitchName=top Level=1 Nodes=n[1-5]", "line 3: .*SLURM_TOPO_LEN"),
        (LEAVES + "SwitchName=a Switches=l0,b\nSwitchName=b Switches=l1,a", "'a', 'b' .* cycle"),
        (LEAVES + "SwitchName=a Switches=l0,a", "'a' .* cycle"),
        (LEAVES + "SwitchName=l2 Node=n9", "line 3: 'Node' is repeated or unknown"),
        (LEAVES + "BlockName=b Nodes=n9", "line 3: .*both switches and blocks"),
        (LEAVES + "SwitchName=l2 Nodes=n[6-", "line 3: .*unmatched"),
        (LEAVES + "SwitchName=l2 \\", "line 3: the file ends after a backslash"),
        (LEAVES + "Include site.txt", "line 3: .*included twice"),
        (LEAVES + "Include gone.conf", "line 3: Cannot read"),
        ("SwitchName=a", "no switch has any hosts"),
        ("", "is empty"),
        ("RingName=r Nodes=n[1-4]", "line 1: .*not a ring"),
        ('{"kind": "List", "items": []}', "not a fabric that placer reads"),
    ],
)
def test_refusals(fabric_from, text, words):
    with pytest.raises(InputError, match=f"site.txt.*{words}"):
        fabric_from(text)


def test_too_many_assumed_cables_are_refused(fabric_from):
    text = TREE + "SwitchName=a Switches=top\nSwitchName=b Switches=a\n"
    with pytest.raises(InputError, match="cables or more, past the limit"):
        fabric_from(text, oversubscription="0.01,0.01,0.01")


@pytest.mark.parametrize(
    ("name", "hosts", "switches", "links", "islands"),
    [
        ("scontrol-show-topology/leonardo.txt", 5024, (394, 23, 1), 417, 1),
        ("slurm-topology-conf/topograph-tree.conf", 96, (12, 6, 1), 18, 1),
        ("slurm-topology-conf/slurm-unbalanced.conf", 10_000, (500, 26, 1, 1), 527, 1),
        ("slurm-topology-conf/slurm-no-root.conf", 40, (5, 2), 4, 3),
        ("slurm-topology-conf/slurm-guide-four-spines.conf", 16, (4, 4), 16, 1),
        ("slurm-topology-conf/azure-guid-cycle.conf", 128, (40, 8, 1), 48, 1),
        # Of its 26 entries, two repeat a link from the other end.
        ("slurm-topology-conf/x5-site.conf", 89, (6, 4, 1), 26 - 2, 1),
        ("slurm-topology-conf/azure-blocks-one-commented.conf", 54, (3,), 0, 1),
        ("slurm-topology-conf/slurm-blocks.conf", 32, (8, 4, 2, 1), 8 + 4 + 2, 1),
        ("slurm-topology-yaml/slurm-manpage.yaml", 4, (2, 1), 2, 1),
    ],
)
def test_real_files(shared, name, hosts, switches, links, islands):
    fabric = load_fabric(shared / "data/clusters" / name)
    assert (len(fabric.hosts), *fabric.counts()) == (hosts, switches, links)
    assert len(set(fabric.host_groups[-1])) == islands


def test_leonardo_with_its_idle_hosts(shared):
    clusters = shared / "data/clusters"
    fabric = load_fabric(
        clusters / "scontrol-show-topology/leonardo.txt",
        available=clusters / "sinfo/leonardo-default.txt",
        partition="boost_usr_prod",
    )
    sizes = Counter(np.bincount(fabric.host_groups[0]).tolist())
    assert sizes == {10: 344, 40: 22, 38: 16, 8: 6, 2: 2, 6: 2, 16: 2}
    idle = fabric.free.any(axis=1)
    assert (idle.sum(), len(set(fabric.host_groups[0][idle]))) == (1183, 345)


def test_links_listed_from_both_ends_point_away_from_the_hosts(fabric_from):
    fabric = fabric_from(
        LEAVES + "SwitchName=a Switches=l0,top\nSwitchName=b Switches=l1,top\n"
        "SwitchName=top Switches=a,b"
    )
    assert fabric.counts() == ((2, 2, 1), 4)
    assert "2 links from both ends" in fabric.assumptions[1]


@pytest.mark.parametrize(
    ("line", "count", "words"),
    [
        ("#\n", 40_000, "past 32,768 lines"),
        (",", 3_000_000, "more than 2,097,152 lines and commas"),
    ],
)
def test_enormous_files_are_refused_unread(fabric_from, line, count, words):
    with pytest.raises(InputError, match=words):
        fabric_from(TREE + line * count)


def test_sinfo_output_is_no_fabric(shared):
    with pytest.raises(InputError, match="not a fabric that placer reads"):
        load_fabric(shared / "data/clusters/sinfo/leonardo-default.txt")


def test_the_live_cluster_is_asked_unless_a_file_has_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("placer.fabric.state.live.slurm_topology", lambda: TREE)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert load_fabric("slurm").free.sum() == 5 * 8
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_JOB_NODELIST", "n[2-3]")
    assert load_fabric("slurm").free.any(axis=1).tolist() == [False, True, True, False, False]
    (tmp_path / "slurm").write_text("SwitchName=a Nodes=other")
    assert load_fabric("slurm").hosts == ("other",)
