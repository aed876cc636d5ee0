"""Small fabrics and workloads, and a judge of trees that shares no code with placer."""

import itertools

import numpy as np
from hypothesis import strategies as st

from placer.fabric.description import Description
from placer.fabric.graph import compile_fabric
from placer.fabric.placement import Placement
from placer.workload.traffic.matrix import KINDS, merged_traffic
from placer.workload.workload import Workload

GB = 10**9


def table(rows, ranks=None):
    """A workload from (src, dst, bytes[, kind]) rows. Each kind is a phase."""
    src, dst, size = (np.array([row[at] for row in rows]) for at in range(3))
    kind = np.array([KINDS.index(row[3] if len(row) > 3 else "other") for row in rows])
    ranks = ranks or int(max(src.max(), dst.max())) + 1
    return Workload(
        "table", merged_traffic(ranks, [(src, dst, size.astype(float), kind, kind)], KINDS)
    )


def fabric(**description):
    return compile_fabric(Description(name="test", **description))


def tree(shape, gpus=1, spines=1, rack=None, **network):
    """Nested lists of host counts, one per leaf, as a fabric; and each host's path in it.

    tree([[2, 1], [3]]) has two pods; the first has leaves of two hosts and one. Hosts are h0, h1...
    `rack` joins each leaf's hosts into NVLink domains of that many.
    """
    switches, links, hosts, path_of = [], [], [], []

    def add(node, path):
        name = "s" + "-".join(map(str, path))
        is_leaf = isinstance(node, int)
        is_spine = not is_leaf and isinstance(node[0], int)
        switches.append({"name": name, "copies": spines if is_spine else 1})
        for at in range(node if is_leaf else 0):
            domain = {"domain": f"{name}-{at // rack}"} if rack else {}
            hosts.append({"names": f"h{len(hosts)}", "leaves": [name], **domain})
            path_of.append(path)
        for at, child in enumerate([] if is_leaf else node):
            links.append({"lower": add(child, (*path, at)), "upper": name})
        return name

    add(shape, ())
    made = fabric(host={"gpus": gpus}, network=network, switches=switches, links=links, hosts=hosts)
    return made, path_of


def on_hosts(site, hosts, per_host=1):
    hosts = np.repeat(hosts, per_host)
    return Placement(site, hosts, np.arange(len(hosts)) % per_host)


def tiers_between(one, other):
    """Tiers above the leaf that a byte climbs between two paths of a balanced tree."""
    return sum(one[: depth + 1] != other[: depth + 1] for depth in range(len(one)))


def tree_cost(rows, path_of_rank):
    return sum(row[2] * tiers_between(path_of_rank[row[0]], path_of_rank[row[1]]) for row in rows)


def brute_force(rows, ranks, host_paths, per_host=1):
    """The least tree cost over every way to give each run of `per_host` ranks its own host."""
    slots = -(-ranks // per_host)
    paths = sorted(set(host_paths))
    tiers = np.array([[tiers_between(one, other) for other in paths] for one in paths])
    ways = np.array(list(set(itertools.permutations(map(paths.index, host_paths), slots))))
    leaves = ways.T[np.arange(ranks) // per_host]  # by rank, then by way
    return int(sum(row[2] * tiers[leaves[row[0]], leaves[row[1]]] for row in rows).min())


def grid_rows(stages, columns, dp, pp, ep=0, ep_size=1, wrap=0):
    """One rank per cell: a ring in each stage, pipelines across them, all-to-all in blocks."""
    rows = []
    for stage, column in itertools.product(range(stages), range(columns)):
        rank = stage * columns + column
        rows.append((rank, stage * columns + (column + 1) % columns, dp, "dp"))
        after = (rank + columns) % (stages * columns)
        size = pp if stage + 1 < stages else wrap
        rows += [(rank, after, size, "pp"), (after, rank, size, "pp")]
        first = rank - column % ep_size
        rows += [(rank, peer, ep, "ep") for peer in range(first, first + ep_size)]
    return rows


@st.composite
def tree_shapes(draw, fewest, most, largest_leaf=3):
    """Balanced trees of two to four tiers with this many hosts."""
    total, nodes = draw(st.integers(fewest, most)), []
    while sum(nodes) < total:
        nodes.append(draw(st.integers(1, min(largest_leaf, total - sum(nodes)))))
    for _ in range(draw(st.integers(0, 2))):
        groups = []
        while nodes:
            size = draw(st.integers(1, 3))
            groups, nodes = [*groups, nodes[:size]], nodes[size:]
        nodes = groups
    return nodes


@st.composite
def random_rows(draw, ranks, kinds=("other",)):
    rank = st.integers(0, ranks - 1)
    row = st.tuples(rank, rank, st.integers(1, 50).map(lambda n: n * GB), st.sampled_from(kinds))
    return draw(st.lists(row, min_size=1, max_size=4 * ranks))


@st.composite
def small_grids(draw, most):
    stages = draw(st.integers(1, most // 2))
    columns = draw(st.integers(2, most // stages))
    dp, pp, ep, wrap = (draw(st.integers(low, 12)) * GB for low in (1, 1, 0, 0))
    ep_size = draw(st.sampled_from([n for n in (1, 2, 3, 4) if columns % n == 0]))
    return grid_rows(stages, columns, dp, pp, ep, ep_size, wrap), stages * columns
