import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placer
from placer.report.pages.maps import map_layout
from placer.report.pages.maps.colourings import colourings
from placer.report.pages.maps.peers import find_peers
from placer.report.pages.maps.places import levels
from placer.report.pages.matrix import block_bytes, matrix_views
from tests import builders
from tests.builders import GB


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
def test_peers_are_all_that_trade_bytes_either_way(rows, per_cell):
    """Two cells make a rack, and four a pod."""
    cells = np.arange(24 // per_cell)
    traffic = builders.table(rows, 24).traffic()
    found = find_peers(traffic, np.arange(24) // per_cell, [cells // 2, cells // 4])
    for cell in cells.tolist():
        peers, sizes = set(), Counter()
        for src, dst, size, kind in rows:
            ends = {src // per_cell, dst // per_cell}
            for peer in ends - {cell} if cell in ends else ():
                peers.add(peer)
                sizes[(peer // 2 != cell // 2) + (peer // 4 != cell // 4), kind] += size / GB
        assert (cell in found.of_cell) == bool(peers)
        if peers:
            load, *circles = found.of_cell[cell]
            runs = np.concatenate([found.circles[at] for at in circles]).reshape(-1, 2)
            assert {x for first, count in runs for x in range(first, first + count)} == {
                cell,
                *peers,
            }
            assert sizes == {
                (distance, words.split()[0]): float(words.split()[1].replace(",", ""))
                for distance, text in enumerate(found.loads[load])
                for words in filter(None, text.split(", "))
            }


def test_an_all_to_all_is_stored_once_for_its_group():
    """Two groups of 32 cells, in the even and the odd places: 1,984 peers, but two circles."""
    rows = [(a, b, GB, "ep") for a, b in itertools.permutations(range(64), 2) if a % 2 == b % 2]
    found = find_peers(builders.table(rows).traffic(), np.arange(64), [])
    assert [circle[::2] for circle in found.circles] == [tuple(range(x, 64, 2)) for x in (0, 1)]
    assert found.loads == [(f"ep {2 * 31}",)]


@settings(max_examples=40)
@given(
    builders.tree_shapes(1, 150, largest_leaf=70),
    st.sampled_from([4096, 16]),
    st.sampled_from([None, 3]),
)
def test_cells_stay_in_their_named_block_and_pod(shape, most_cells, rack):
    fabric, path_of = builders.tree(shape, rack=rack)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(map_layout, "MOST_CELLS", most_cells)
        layout = map_layout.lay_out(fabric, [range(len(path_of))])
    blocks = [(pod.name, block) for pod in layout.pods for block in pod.blocks]
    drawn = [(cell, pod, block.name) for pod, block in blocks for cell in block.cells]
    assert [cell for cell, *_ in drawn] == list(range(layout.cell_of_host.max() + 1))
    assert np.bincount(layout.cell_of_host).max() <= layout.hosts_per_cell
    has_pods = len({path[:-1] for path in path_of}) > 1
    has_racks = rack and len(set(path_of)) < len(path_of)
    for host, path in enumerate(path_of):
        pod, leaf = ("s" + "-".join(map(str, steps)) for steps in (path[:-1], path))
        block = f"{leaf}-{(host - path_of.index(path)) // rack}" if has_racks else leaf
        assert drawn[layout.cell_of_host[host]][1:] == (pod * has_pods, block)


def test_parts_have_the_names_in_a_sites_file(tmp_path):
    (tmp_path / "topology.conf").write_text(
        "SwitchName=isw7 Nodes=n[1-2]\nSwitchName=isw3 Nodes=n[3-4]\nSwitchName=isw4 Nodes=n[3-4]\n"
        "SwitchName=west Switches=isw7\nSwitchName=east Switches=isw[3-4]\n"
        "SwitchName=top Switches=west,east\n"
    )
    found = levels(placer.load_fabric(tmp_path / "topology.conf", rails=2))
    names = {title: [x.names[part] for part in x.of_host] for title, x in found.items()}
    assert names == {
        "leaf group": ["isw7", "isw7", "isw[3-4]", "isw[3-4]"],
        "pod": ["west", "west", "east", "east"],
    }


def test_a_map_holds_the_leaves_that_its_ranks_are_on():
    """Three pods of 4 leaves of 40 hosts. One map uses leaf 5, and the other leaves 6, 7 and 8."""
    fabric, _ = builders.tree([[40] * 4] * 3)
    layout = map_layout.lay_out(fabric, [[200], [240, 280, 320]])
    assert np.flatnonzero(layout.cell_of_host >= 0).tolist() == list(range(200, 360))
    assert [len(pod.left_out) for pod in layout.pods] == [160, 40, 120]
    # The second map is 40 hosts short of the whole, which is too few to hide.
    assert {block.name: block.is_in_map for pod in layout.pods for block in pod.blocks} == {
        "s1-1": [True, True],
        "s1-2": [False, True],
        "s1-3": [False, True],
        "s2-0": [False, True],
    }


@pytest.mark.parametrize(
    ("shape", "shown"), [([2, 64], range(66)), ([2, 65], range(2)), ([1000], range(128))]
)
def test_idle_hosts_are_left_out_when_they_are_many(shape, shown):
    layout = map_layout.lay_out(builders.tree(shape)[0], [[1]])
    assert np.flatnonzero(layout.cell_of_host >= 0).tolist() == list(shown)


def test_a_level_with_too_many_parts_is_dropped():
    """2,100 leaves of one host, in two pods."""
    layout = map_layout.lay_out(builders.tree([[1] * 1050] * 2)[0], [range(2100)])
    assert list(layout.levels) == ["pod"]
    assert [[len(block.cells) for block in pod.blocks] for pod in layout.pods] == [[1050]] * 2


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
