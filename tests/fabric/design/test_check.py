import pytest

from placer import load_fabric, load_workload, plan
from placer.fabric.design.check import check_fabric
from tests.fabric.samples import BLOCKS, TABLE, ib_records, rail_cables


def changed(*pairs):
    """The clean cabling, with the first of each pair replaced by the second, or removed."""
    cables = rail_cables()
    for old, new in pairs:
        cables.remove((*old, "4xNDR"))
        cables += [new] if new else []
    return cables


SWAPPED = changed(
    (("a1 mlx5_2", "sw-a2"), ("a1 mlx5_2", "sw-a3", "4xNDR")),
    (("a1 mlx5_3", "sw-a3"), ("a1 mlx5_3", "sw-a2", "4xNDR")),
)
UPLINK = "sw-a0", "sw-spine1"


@pytest.mark.parametrize(
    ("cables", "expected"),
    [
        (rail_cables(), []),
        (SWAPPED, [("swapped-rails", ("a1",), ("sw-a3", "sw-a2"))]),
        (
            [cable for cable in rail_cables() if "sw-b1" not in cable],
            [("missing-leaf", ("b1", "b2", "b3"), ("sw-b0", "sw-b2", "sw-b3"))],
        ),
        (changed((("b1 mlx5_1", "sw-b1"), None)), [("down-nic", ("b1",), ())]),
        (changed((UPLINK, None)), [("uneven-uplinks", (), ("sw-a0",))]),
        (changed((UPLINK, (*UPLINK, "4xHDR"))), [("slow-link", (), UPLINK)]),
        (
            changed((("b1 mlx5_1", "sw-b1"), ("b1 mlx5_1", "sw-b1", "2xNDR"))),
            [("slow-link", ("b1",), ())],
        ),
        (
            [*rail_cables(), *((f"c1 mlx5_{x}", f"sw-c{x}", "4xNDR") for x in range(4))],
            [("island", ("c1",), ())],
        ),
    ],
)
def test_each_planted_fault_is_the_only_one_found(fabric_from, cables, expected):
    faults = check_fabric(fabric_from(ib_records(cables)))
    assert [(fault.kind, fault.hosts, fault.switches) for fault in faults] == expected


@pytest.mark.parametrize("preset", ["rail-optimized", "fat-tree", "rail-only"])
@pytest.mark.parametrize(
    "flags",
    [{}, {"hosts": 37}, {"gpus": 20_000, "oversubscription": "3,7"}, {"rails": 2, "uplinks": 3}],
)
def test_presets_are_clean(preset, flags):
    assert check_fabric(load_fabric(preset, **flags)) == []


@pytest.mark.parametrize("text", [TABLE, BLOCKS])
@pytest.mark.parametrize("flags", [{}, {"rails": 8}, {"oversubscription": 3, "uplinks": 1}])
def test_assumed_cables_raise_no_alarm(fabric_from, text, flags):
    assert check_fabric(fabric_from(text, **flags)) == []


def test_a_plan_crosses_the_gpus_of_a_host_with_swapped_rails(fabric_from):
    fabric = fabric_from(ib_records(SWAPPED), gpus_per_host=4, available="a[1-2]")
    result = plan(load_workload("llama-8b", tp=4, pp=1, dp=2, fabric=fabric), fabric)
    gpus = dict(zip(result.placement.host[::4], result.placement.gpu.reshape(2, 4), strict=True))
    assert [[0, 1, 3, 2][gpu] for gpu in gpus[0]] == gpus[1].tolist()


def test_the_dgx_dump(shared):
    path = shared / "data/clusters/ibnetdiscover/dgx-ndr-multirail.txt"
    faults = check_fabric(load_fabric(path))
    swapped, missing = (fault for fault in faults if fault.kind != "uneven-uplinks")
    assert (swapped.kind, swapped.hosts) == ("swapped-rails", ("b08-p1-dgx-08-c01",))
    assert (missing.kind, len(missing.hosts)) == ("missing-leaf", 10)
    assert [name[-5:] for name in missing.switches] == ["01-01", "02-01", "04-01"]

    fabric = load_fabric(path, available="b08-p1-dgx-08-c[01,04],b05-p1-dgx-05-c[01-02]")
    placement = plan(load_workload("llama-8b", tp=8, pp=1, dp=4, fabric=fabric), fabric).placement
    leaves = fabric.gpu_leaf[placement.host, placement.gpu].reshape(4, 8)
    # A column is a DP group, and a leaf's name ends with its rail and rack.
    rails = [{fabric.switches.names[leaf].split("-")[-2] for leaf in ring} for ring in leaves.T]
    assert [len(used) for used in rails] == [1] * 8
