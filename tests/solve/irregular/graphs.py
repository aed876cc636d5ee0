"""Graph problems built directly, and their optimum by brute force."""

import itertools

import numpy as np
from hypothesis import strategies as st

from placer.arrays import relabel
from placer.solve.problem.partition import Bins, PartitionProblem, merge_edges
from placer.workload.traffic.matrix import KINDS


def graph_problem(size, edges, pods, level_weights=(1, 1)):
    """`edges` are (a, b, weight), and `pods` lists the free hosts of each leaf, pod by pod."""
    a, b, weight = np.array([*edges, (0, 0, 0)], dtype=float).T
    a, b, (weight,) = merge_edges(a.astype(int), b.astype(int), weight[None])
    capacity = np.concatenate(pods)
    pod = np.repeat(np.arange(len(pods)), list(map(len, pods)))
    group = np.array([np.arange(len(pod)), relabel(pod)])
    bins = Bins(capacity, np.ones_like(capacity), group, (np.zeros(len(pod)), np.zeros(len(pods))))
    kinds = np.outer(np.array(KINDS) == "other", weight)
    weights = np.outer(level_weights, weight)
    return PartitionProblem(bins, np.ones(size, dtype=int), a, b, weights, kinds)


@st.composite
def graph_problems(draw, most_units, most_leaves, largest_leaf):
    leaves = draw(st.lists(st.integers(1, largest_leaf), min_size=2, max_size=most_leaves))
    pods = np.array_split(leaves, draw(st.integers(1, min(len(leaves), 3))))
    size = min(most_units, max(2, sum(leaves) - draw(st.integers(0, 3))))
    random = np.random.default_rng(draw(st.integers(0, 10**6)))
    count = draw(st.sampled_from([0, 1, 2, 5])) * size
    weight = random.choice(draw(st.sampled_from([[1], [1, 2, 9], [1e-3, 1, 1e12]])), count)
    edges = zip(*random.integers(size, size=(2, count)), weight, strict=True)
    return graph_problem(size, edges, pods, draw(st.sampled_from([(1, 1), (0, 1), (1e-7, 3)])))


def optimum(problem):
    bins = problem.bins
    ways = np.array(list(itertools.product(range(len(bins.capacity)), repeat=problem.size)))
    for at, capacity in enumerate(bins.capacity):
        ways = ways[(ways == at).sum(axis=1) <= capacity]
    parted = bins.group[:, ways[:, problem.a]] != bins.group[:, ways[:, problem.b]]
    return (parted * problem.weights[:, None]).sum(axis=(0, 2)).min()


def cliques(sizes, weight):
    ends = itertools.pairwise(np.cumsum([0, *sizes]))
    return [(a, b, weight) for run in ends for a, b in itertools.combinations(range(*run), 2)]


def cube(side):
    cells = np.arange(side**3).reshape(side, side, side)
    turned = (np.moveaxis(cells, axis, 0) for axis in range(3))
    return [(a, b, 1) for x in turned for a, b in zip(x[:-1].flat, x[1:].flat, strict=True)]


def renamed(edges, seed=0):
    name = np.random.default_rng(seed).permutation(max(max(edge[:2]) for edge in edges) + 1)
    return [(name[a], name[b], weight) for a, b, weight in edges]
