import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placer.arrays import components, distinct
from placer.solve.search.curves import _by_distance

SIZE = 9
vertices = st.integers(0, SIZE - 1)
edges = st.dictionaries(st.tuples(vertices, vertices), st.integers(0, 9), max_size=12)


def ends(pairs):
    return np.array(list(pairs), dtype=np.int64).reshape(-1, 2).T


@given(edges)
def test_a_component_is_named_by_its_lowest_vertex(pairs):
    graph = nx.empty_graph(SIZE)
    graph.add_edges_from(pairs)
    lowest = [min(nx.node_connected_component(graph, vertex)) for vertex in range(SIZE)]
    assert components(SIZE, *ends(pairs)).tolist() == lowest


@given(edges, vertices)
def test_a_sweep_goes_outward_and_then_through_the_other_parts(drawn, first):
    weights = {(a, b): weight for (a, b), weight in drawn.items() if a < b}
    graph = nx.empty_graph(SIZE)
    graph.add_weighted_edges_from((*pair, 1 / x) for pair, x in weights.items() if x)
    weight = np.array(list(weights.values()), dtype=float)
    order = _by_distance(SIZE, *ends(weights), weight, first).tolist()
    assert order[0] == first
    assert sorted(order) == list(range(SIZE))
    while order:
        distance = nx.single_source_dijkstra_path_length(graph, order[0])
        part, order = order[: len(distance)], order[len(distance) :]
        assert [distance[vertex] for vertex in part] == pytest.approx(sorted(distance.values()))


@given(st.lists(st.integers(0, 12), max_size=30))
def test_distinct_keys_are_sorted_and_found_again(keys):
    values, place = distinct(np.array(keys, dtype=np.int64))
    assert (values.tolist(), values[place].tolist()) == (sorted(set(keys)), keys)
