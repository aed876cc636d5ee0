import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer.report.pages import map_layout
from placer.report.pages.colourings import colourings
from placer.report.pages.host_map import MOST_PEERS, heaviest_peers
from placer.report.pages.matrix import block_bytes, matrix_views
from placer.report.pages.plan_verdict import gain, main_risk, proof
from placer.report.pages.svg import WIDTH
from placer.report.plan_words import verdict
from placer.score.paths import find_paths
from placer.score.records import Ecmp, Phase
from tests import builders
from tests.builders import GB


def scored(plan, **fields):
    return replace(plan, score=plan.score.model_copy(update=fields))


def against(plan, seconds, tier_bytes, error=0):
    """The plan takes 2 s and sends 800 bytes."""
    ecmp = plan.score.ecmp.model_copy(update={"comm_seconds_error": error})
    plan = scored(plan, step_seconds=2, tier_bytes=800, ecmp=ecmp)
    other = scored(plan, step_seconds=seconds, tier_bytes=tier_bytes).score
    choices = plan.choices.model_copy(update={"objective": "time"})
    return replace(plan, baselines={"best-fit": other}, choices=choices)


@pytest.mark.parametrize(
    ("other", "time", "sent"),
    [
        ((2.5, 1000), "20.0% shorter than with", "20.0% fewer"),
        ((1.6, 640), "25.0% longer than with", "25.0% more"),
        ((2, 800), "a tie with", "as many"),
        # Two standard errors of the difference are 2 x sqrt(2) x 0.01 = 0.028 s.
        ((2.02, 0, 0.01), "a tie with", "<0.001 GB more"),
        ((2.04, 800, 0.01), "2.0% shorter than with", "as many"),
    ],
)
def test_the_gain(small_plan, other, time, sent):
    assert gain(against(small_plan, *other)) == (
        f"The predicted step time is 2.000 s, {time} the best baseline (best-fit), for {sent} "
        "tier bytes"
    )


@pytest.mark.parametrize(
    ("size", "bound", "words"),
    [
        (1000, 900, "no placement can save more than 10.0% of its tier bytes"),
        # 0.001% is rounded up, never to nothing.
        (100_000, 99_999, "no placement can save more than 0.1% of its tier bytes"),
        (900, 900, "no placement can send fewer tier bytes"),
        (0, 0, "no placement can send fewer tier bytes"),
        (900, 0, "no lower bound on its tier bytes is proved"),
    ],
)
def test_the_gap_is_that_of_the_chosen_placement_not_the_leanest(small_plan, size, bound, words):
    solver = small_plan.solver.model_copy(update={"bound": bound, "objective": bound, "gap": 0})
    assert proof(replace(scored(small_plan, tier_bytes=size), solver=solver)) == words


def test_the_main_risk_is_the_costlier_kind_of_congestion(small_plan):
    def risk(even, hashed):
        ecmp = Ecmp(
            collision_probability=1, slowdown_mean=hashed / even, slowdown_p99=hashed / even
        )
        phases = {"dp": Phase(seconds=hashed, even_seconds=even, host_seconds=1)}
        return main_risk(scored(small_plan, phases=phases, ecmp=ecmp, overloaded_cables=4))

    assert risk(2, 2.2) == "4 cables slower than the NICs, which add 100.0% to wire time"
    assert risk(1.2, 1.8).startswith("ECMP collisions, which add 50.0% to network time")
    assert risk(1.001, 1.002).startswith("error in the prediction itself")
    assert "1 hard rule" in main_risk(replace(small_plan, violations=("TP leaves NVLink.",)))
    assert "about 11%" in main_risk(against(small_plan, 4, 800))


@settings(max_examples=40)
@given(builders.random_rows(11, ("dp", "pp")), st.integers(1, 11), st.integers(1, 4))
def test_blocks_of_the_matrix_add_up_their_rows(rows, ranks, block):
    expected = {}
    for src, dst, size, kind in rows:
        if src != dst and max(src, dst) < ranks:
            key = kind, src // block, dst // block
            expected[key] = expected.get(key, 0) + size
    tables = block_bytes(builders.table(rows, 11).traffic(), ranks, block)
    found = {
        (kind, *at): x[at] for kind, x in tables.items() for at in zip(*x.nonzero(), strict=True)
    }
    assert found == expected


@pytest.mark.parametrize(("ranks", "blocks"), [(64, [1]), (65, [2, 1]), (98_304, [2048, 1])])
def test_a_matrix_has_at_most_64_blocks_a_side(ranks, blocks):
    assert [x.block for x in matrix_views(builders.table([(0, 1, 1)], ranks).traffic())] == blocks


@settings(max_examples=25)
@given(builders.random_rows(24, ("dp", "pp")), st.sampled_from([1, 2, 3]))
def test_peers_are_the_heaviest_in_both_directions(rows, per_cell):
    fabric, _ = builders.tree([24])
    paths = find_paths(builders.table(rows, 24), builders.on_hosts(fabric, range(24)))
    found = heaviest_peers(paths, np.arange(24) // per_cell)
    for cell in range(24 // per_cell):
        sizes, kinds = {}, {}
        for src, dst, size, kind in rows:
            ends = {src // per_cell, dst // per_cell}
            for peer in ends - {cell} if cell in ends else ():
                sizes[peer] = sizes.get(peer, 0) + size / GB
                kinds.setdefault(peer, set()).add(kind)
        listed, more = found.get(cell, ([], 0))
        assert [size for *_, size in listed] == sorted(sizes.values(), reverse=True)[:MOST_PEERS]
        assert all((sizes[x], kinds[x]) == (size, set(kind.split("+"))) for x, kind, size in listed)
        assert len(listed) + more == len(sizes)


@settings(max_examples=40)
@given(builders.tree_shapes(1, 150, largest_leaf=70), st.sampled_from([4096, 16]))
def test_cells_never_overlap_and_stay_in_their_leaf_and_pod(shape, most_cells):
    fabric, path_of = builders.tree(shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(map_layout, "MOST_CELLS", most_cells)
        layout = map_layout.lay_out(fabric, range(len(path_of)))
    pitch, cells = layout.pitch, layout.cell_of_host.tolist()
    assert sorted(set(cells)) == list(range(len(layout.corners)))
    assert max(map(cells.count, cells)) <= layout.hosts_per_cell
    assert len(set(zip(cells, path_of, strict=True))) == len(layout.corners)
    for (x, y), (other_x, other_y) in itertools.combinations(layout.corners, 2):
        assert max(abs(x - other_x), abs(y - other_y)) >= pitch
    pods = list(dict.fromkeys(path[:-1] for path in path_of))
    frames = layout.pods if len(pods) > 1 else [(0, 0, WIDTH, layout.height)]
    for cell, path in zip(cells, path_of, strict=True):
        (x, y), (left, top, width, height) = layout.corners[cell], frames[pods.index(path[:-1])]
        assert left <= x <= left + width - pitch <= WIDTH
        assert top <= y <= top + height - pitch <= layout.height


def test_a_table_is_coloured_by_the_groups_that_its_traffic_joins(small_plan):
    found = {each.title: each.value.tolist() for each in colourings(small_plan.workload)}
    assert found == {"DP group": [0, 0, 1, 1], "PP group": [0, 1, 0, 1], "rank": [0, 1, 2, 3]}


def test_many_values_share_sixteen_colours():
    workload = placer.load_workload("mixtral-8x7b", 64, tp=1, pp=2, cp=1, ep=8, etp=1)
    found = {each.key: each for each in colourings(workload)}
    assert found["experts"].value.tolist() == [rank // 8 for rank in range(64)]
    colours, names = zip(*found["replica"].legend, strict=True)
    assert names == tuple(f"{first}\N{EN DASH}{first + 1}" for first in range(0, 32, 2))
    assert len(set(colours)) == 16


def test_a_lean_plan_is_timed_against_the_fastest_baseline(small_plan):
    plan = replace(against(small_plan, 2.5, 1000), choices=small_plan.choices)
    plan.baselines["kueue"] = scored(plan, step_seconds=1.6, tier_bytes=5000).score
    assert gain(plan).endswith(
        "25.0% longer than with the fastest baseline (kueue), for 20.0% fewer tier bytes than the "
        "leanest baseline (best-fit)"
    )
    assert verdict(plan)[1] == "Against the fastest baseline (kueue): step time +25.0%."


def test_warnings_and_failures_are_risks_and_unused_pinning_is_not(small_plan):
    assert "1 warning" in main_risk(replace(small_plan, assumptions=("Warning: half a step.",)))
    workload = placer.load_workload("llama-8b", 16, tp=8)
    fabric = placer.load_fabric("alibaba-hpn7", hosts=2)
    assert main_risk(placer.plan(workload, fabric)).startswith("error in the prediction")
    assert main_risk(placer.plan(workload, fabric, fail="leaf")).startswith("the failed parts")


def test_many_idle_pods_are_left_out():
    fabric, _ = builders.tree([[2]] * 6)
    layout = map_layout.lay_out(fabric, [4])
    assert (list(layout.pods), layout.hidden_pods) == ([2], 5)
    assert layout.cell_of_host.tolist() == [-1] * 4 + [0, 1] + [-1] * 6
    assert map_layout.lay_out(fabric, [0, 4]).hidden_pods == 0
