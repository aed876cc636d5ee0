"""The names that --fail takes, and what it says was lost."""

import pytest

import placer
from placer.fabric.state.damage import damage_of
from placer.fabric.state.failures import take_out
from tests.builders import fabric

TOPOLOGY = """SwitchName=s1 Nodes=n[1-2]
SwitchName=s2 Nodes=n[3-4]
SwitchName=top Switches=s[1-2]
"""


def lost(fail, source="dgx-h100-32", **flags):
    return damage_of(placer.load_fabric(source, fail=fail, **flags))


def test_one_of_four_spines_is_a_quarter_of_the_uplink_capacity(placer_cli):
    damage = lost("spine")
    assert (len(damage.switches), damage.uplink_capacity_lost, damage.nics_cut) == (1, (0.25,), 0)
    shown = placer_cli("fabric show dgx-h100-32 --fail spine").out
    assert "The leaves lose 25% of their uplink capacity." in shown


def test_a_leaf_is_one_rail_of_32_hosts():
    damage = lost("leaf0-rail2")
    assert (damage.rails_cut, damage.hosts_with_nics_cut, damage.hosts_cut_off) == ((2,), 32, 0)
    site = placer.load_fabric("dgx-h100-32", fail="leaf0-rail2")
    assert site.gpu_nic.tolist() == [[0, 1, 3, 3, 4, 5, 6, 7]] * 32


def test_without_rails_the_same_32_nics_are_four_whole_hosts():
    damage = lost("leaf", "dgx-h100-32-fat-tree")
    assert (damage.nics_cut, damage.hosts_cut_off) == (32, 4)


@pytest.mark.parametrize(
    ("fail", "switches", "cables"),
    [
        ("spine,spine", ["spine/0", "spine/1"], []),
        (["SPINE/3", " leaf "], ["leaf0-rail0", "spine/3"], []),
        ("spine/all", [f"spine/{n}" for n in range(4)], []),
        ("link", [], ["leaf0-rail0:spine/0#0"]),
        ("spine,link", ["spine/0"], ["leaf0-rail0:spine/1#0"]),
        ("spine/2:leaf0-rail1#7", [], ["leaf0-rail1:spine/2#7"]),
        ("leaf0-rail1 > spine", [], ["leaf0-rail1:spine/0#0"]),
        (["leaf0-rail1:spine/2"] * 2, [], ["leaf0-rail1:spine/2#0", "leaf0-rail1:spine/2#1"]),
        ("leaf0-rail1:spine/2#all", [], [f"leaf0-rail1:spine/2#{n}" for n in range(8)]),
    ],
)
def test_names(fail, switches, cables):
    damage = lost(fail, "rail-optimized")
    assert (list(damage.switches), list(damage.cables)) == (switches, cables)
    assert lost([*switches, *cables], "rail-optimized") == damage


@pytest.mark.parametrize(
    ("fail", "words"),
    [
        ("spnie/1", "did you mean spine/1?"),
        ("leaf0-rail1:spien/1", "did you mean spine/1?"),
        ("spine/4", "give spine/0 to spine/3"),
        ("core", "no core in its 2 tiers"),
        ("leaf0-rail1:spine/1#8", "8 cables; give #0 to #7"),
        ("leaf0-rail1:leaf0-rail2", "no cable joins the two"),
        ("spine/all,spine", "no working spine"),
        ("spine/all,link", "no working link"),
        ("gpu0003", "--exclude gpu0003"),
        (" , ", "names nothing"),
    ],
)
def test_mistakes(fail, words):
    with pytest.raises(placer.InputError) as error:
        lost(fail, "rail-optimized")
    assert words in str(error.value)


def test_a_listed_switch_is_all_that_it_stands_for(tmp_path):
    (path := tmp_path / "topology.conf").write_text(TOPOLOGY)
    assert lost("s1", path, rails=4).hosts_cut_off == 2
    one_rail = lost("s1/rail3", path, rails=4)
    assert (one_rail.nics_cut, one_rail.hosts_cut_off) == (2 * 2, 0)
    assert lost("top", path, uplinks=4).leaves_without_uplinks == ("s1", "s2")
    assert lost("top/1", path, uplinks=4).uplink_capacity_lost == (0.25,)
    assert lost("s2:top", path, uplinks=4).uplink_capacity_lost == (0.125,)


def test_names_may_hold_colons_and_commas_and_planes_fail_one_by_one():
    site = fabric(
        host={"gpus": 1, "nic_ports": 2},
        switches=[{"name": "a:1", "copies": 2}, {"name": "x,y", "copies": 2}],
        links=[{"lower": "a:1", "upper": "x,y"}],
        hosts=[{"names": "h[0-2]", "leaves": ["a:1"]}],
    )
    assert damage_of(take_out(site, "x,y/1")).switches == ("x,y/1",)
    plane = damage_of(take_out(site, "leaf"))
    assert (plane.nics_short_of_a_port, plane.nics_cut) == (3, 0)
    assert damage_of(take_out(site, "a:1")).hosts_cut_off == 3


def test_a_second_failure_restates_the_loss():
    twice = take_out(placer.load_fabric("dgx-h100-32", fail="spine"), "spine")
    losses = [note for note in twice.assumptions if "of their uplink capacity" in note]
    assert losses == ["The leaves lose 50% of their uplink capacity."]
