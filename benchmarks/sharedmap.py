"""Maps a graph onto given leaves with SharedMap's strong setting, from `chszlablib`."""

import numpy as np
from chszlablib import Decomposition, Graph

from placer.arrays import occurrence
from placer.solve.problem.partition import arcs_of

_TOTAL_WEIGHT = 2**23


def mapped(
    size: int, a: np.ndarray, b: np.ndarray, weight: np.ndarray, pods: list[np.ndarray]
) -> np.ndarray:
    """Each vertex's leaf, counted through the pods. `pods` lists the free hosts of each leaf."""
    leaves = np.concatenate(pods)
    if len(set(leaves)) == len(set(map(len, pods))) == 1:
        label = _solved(size, a, b, weight, leaves.sum(), [len(pods[0]), len(pods)])
        return _mended(label, a, b, weight, leaves)
    # SharedMap takes only equal groups, so it is given one level at a time.
    pod = _split(size, a, b, weight, np.array([hosts.sum() for hosts in pods]))
    leaf, number = np.empty(size, dtype=np.int64), occurrence(pod)
    for at, hosts in enumerate(pods):
        inside = (pod[a] == at) & (pod[b] == at)
        edges = number[a[inside]], number[b[inside]], weight[inside]
        leaf[pod == at] = sum(map(len, pods[:at])) + _split((pod == at).sum(), *edges, hosts)
    return leaf


def _split(size, a, b, weight, capacity) -> np.ndarray:
    """Split into equal groups, and then move vertices until the groups have their real sizes.

    Making the groups equal with heavy vertices as ballast does not work: SharedMap then overfills
    them by far, or does not end.
    """
    if size <= capacity.max():
        return np.full(size, capacity.argmax())
    label = _solved(size, a, b, weight, -(-size // len(capacity)) * len(capacity), [len(capacity)])
    by_load = np.argsort(np.bincount(label, minlength=len(capacity)), kind="stable")
    label = np.argsort(capacity, kind="stable")[np.argsort(by_load)][label]
    return _mended(label, a, b, weight, capacity)


def _solved(size, a, b, weight, hosts, hierarchy) -> np.ndarray:
    """Vertices past `size` have no edges: they are the spare hosts."""
    first, _, head, edge = arcs_of(hosts, a, b)
    whole = np.ceil(weight / weight.sum() * _TOTAL_WEIGHT).astype(np.int64)
    graph = Graph.from_csr(first, head, edge_weights=whole[edge])
    distance = list(range(1, len(hierarchy) + 1))
    result = Decomposition.process_map(graph, hierarchy, distance, mode="strong", imbalance=0.0)
    return result.assignment[:size].astype(np.int64)


def _mended(label, a, b, weight, capacity) -> np.ndarray:
    """While a group is too full, make the cheapest move from such a group to one with room."""
    while (excess := np.bincount(label, minlength=len(capacity)) - capacity).max() > 0:
        pull = np.zeros((len(label), len(capacity)))
        np.add.at(pull, (np.append(a, b), label[np.append(b, a)]), np.tile(weight, 2))
        gain = pull - np.take_along_axis(pull, label[:, None], axis=1)
        gain[(excess[label] <= 0)[:, None] | (excess >= 0)] = -np.inf
        vertex, label[vertex] = np.unravel_index(gain.argmax(), gain.shape)
    return label
