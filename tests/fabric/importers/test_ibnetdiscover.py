from collections import Counter

import pytest

from placer import InputError, load_fabric
from placer.fabric.importers.infiniband.hosts import read_guid_map
from tests.fabric.samples import guid_of, ib_ports, ib_records, rail_cables, tiers

NAMELESS = "MT4129 ConnectX7 Mellanox Technologies"


def leaves_of(fabric, host):
    at = fabric.host_index[host]
    wiring = zip(fabric.nic_leaf[at], fabric.nic_up[at], strict=True)
    return [fabric.switches.names[leaf] if is_up else None for leaf, is_up in wiring]


@pytest.mark.parametrize("layout", [ib_records, ib_ports])
def test_both_layouts_give_tiers_rails_cables_and_speeds(fabric_from, layout):
    sharp = ("Mellanox Technologies Aggregation Node", "sw-spine0", "4xNDR")
    fabric = fabric_from("ibwarn: a stray line\n" + layout([*rail_cables(), sharp]))
    assert fabric.counts() == ((8, 2), 8 * 4)
    assert tiers(fabric) == ["a1 a2 a3|b1 b2 b3", "a1 a2 a3 b1 b2 b3"]
    assert leaves_of(fabric, "b2") == ["sw-b0", "sw-b1", "sw-b2", "sw-b3"]
    assert set(fabric.switches.gbps) == {4 * 100}
    assert fabric.description.host.nic_names == ("mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3")


def test_odd_hosts(fabric_from):
    cables = [cable for cable in rail_cables() if cable[0] != "a2 mlx5_1"]
    for name in ("a3 mlx5_9", "login mlx5_0", "localhost HCA-1", "ubuntu HCA-1", "ubuntu HCA-1@2"):
        cables.append((name, "sw-a0", "4xNDR"))
    fabric = fabric_from(ib_records(cables))
    assert tiers(fabric)[0] == "a1 a2 a3|b1 b2 b3"
    assert leaves_of(fabric, "a2") == ["sw-a0", None, "sw-a2", "sw-a3"]
    assert leaves_of(fabric, "a3") == ["sw-a0", "sw-a1", "sw-a2", "sw-a3"]
    notes = " ".join(fabric.assumptions)
    for words in ("3 adapters with no usable", "GPU hosts: login.", "a3 had more"):
        assert words in notes


def test_a_spine_with_a_management_host_stays_a_spine(fabric_from):
    fabric = fabric_from(ib_records([*rail_cables(), ("ufm mlx5_0", "sw-spine0", "4xNDR")]))
    assert (fabric.counts(), fabric.switches.tiers) == (((8, 2), 32), 2)


def test_a_leaf_chained_to_another_is_no_island(fabric_from):
    cables = [(f"n{n} HCA-1", f"sw-{leaf}", "4xQDR") for n, leaf in enumerate("aabbcc")]
    cables += [(f"sw-{a}", f"sw-{b}", "4xQDR") for a, b in ("cb", "bs", "as")]
    fabric = fabric_from(ib_records(cables))
    assert tiers(fabric) == ["n0 n1|n2 n3|n4 n5", "n0 n1|n2 n3 n4 n5", "n0 n1 n2 n3 n4 n5"]
    assert fabric.description.host.nic_gbps == 4 * 10 * 8 / 10


def test_a_guid_map_names_adapters_by_node_or_port_guid(fabric_from, tmp_path):
    cables = [(f"{NAMELESS}@{n}", "sw-a", "4xHDR") for n in range(3)]
    first, second = (guid_of(cables, cable[0]) for cable in cables[:2])
    (tmp_path / "map").write_text(f"guid host\nH-{first:016x} n1\nn2,0x{second + 1:X}\n")
    assert fabric_from(ib_records(cables), guid_map=tmp_path / "map").hosts == ("n1", "n2")
    with pytest.raises(InputError, match=r"none of its 3 adapters .*--guid-map"):
        fabric_from(ib_records(cables))


def test_a_dump_cut_anywhere_before_its_last_record_is_refused(fabric_from):
    text = ib_records(rail_cables())
    for end in range(text.index("[1]") + 2, text.rindex("Switch"), 211):
        with pytest.raises(InputError, match="cut short"):
            fabric_from(text[:end])


def test_a_port_listing_that_is_cut_short_is_noted(fabric_from):
    lines = ib_ports(rail_cables()).splitlines(keepends=True)
    assert "3 cables from one end only" in fabric_from("".join(lines[:-3])).assumptions[1]


@pytest.mark.parametrize(
    ("flags", "words"),
    [({"rails": 8}, "leave out --rails"), ({"nics_per_host": 8}, "its hosts have 4 adapters")],
)
def test_flags_cannot_contradict_the_cables(fabric_from, flags, words):
    with pytest.raises(InputError, match=words):
        fabric_from(ib_records(rail_cables()), **flags)


@pytest.fixture
def dumps(shared):
    return shared / "data/clusters/ibnetdiscover"


@pytest.mark.parametrize(
    ("name", "hosts", "switches", "links"),
    [
        ("dgx-ndr-multirail.txt", 119, (31, 9), 532),
        ("plafrim-ports-report.txt", 125, (7, 2), 76),
        ("superbench-full-flag.txt", 10, (5, 2, 1), 7),
        ("exporter-ports-report.txt", 1, (1,), 0),
    ],
)
def test_real_dumps(dumps, name, hosts, switches, links):
    fabric = load_fabric(dumps / name)
    assert (len(fabric.hosts), *fabric.counts()) == (hosts, switches, links)
    assert not fabric.host_groups[-1].any()


def test_the_dgx_dumps_rails_are_those_in_its_leaves_names(dumps):
    fabric = load_fabric(dumps / "dgx-ndr-multirail.txt")
    up = fabric.nic_up
    assert Counter(up.sum(axis=1).tolist()) == {4: 109, 3: 10}
    assert Counter(fabric.switches.cables.tolist()) == {2: 263, 1: 6}
    named = [int(fabric.switches.names[leaf].split("-")[-2]) for leaf in fabric.nic_leaf[up]]
    assert (fabric.nic_rail[up] + 1).tolist() == named


def test_real_dumps_that_need_more(dumps):
    fabric = load_fabric(dumps / "x5-site.txt", guid_map=dumps / "x5-site.map")
    per_tier, links = fabric.counts()
    assert (len(fabric.hosts), per_tier[0], sum(per_tier), links) == (86, 6, 11, 70)
    with pytest.raises(InputError, match="none of its 89 adapters"):
        load_fabric(dumps / "x5-site.txt")
    with pytest.raises(InputError, match="1 adapter but no switch"):
        load_fabric(dumps / "gb200-no-switch.txt")


def test_a_guid_map_with_titles_may_have_other_columns(tmp_path):
    (tmp_path / "map").write_text('note,host,GUID\n"new, #2",n1,0xa1\nold,n2,0xa2\n')
    assert read_guid_map(tmp_path / "map") == {0xA1: ("n1", ""), 0xA2: ("n2", "")}
