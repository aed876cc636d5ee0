import networkx as nx
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from placer.arrays import components, distinct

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


@given(st.lists(st.integers(0, 12), max_size=30))
def test_distinct_keys_are_sorted_and_found_again(keys):
    values, place = distinct(np.array(keys, dtype=np.int64))
    assert (values.tolist(), values[place].tolist()) == (sorted(set(keys)), keys)
