"""The inner loop of the spreading bound, compiled by Numba on first use and cached."""

import heapq
import math

import numpy as np

from placer.arrays import Floats, Ints
from placer.compiling import compiled

# An edge of length 1 is in no tree. The excess only keeps it out for a few passes.
_LONGEST = 2.0


@compiled
def send_flows(
    first_edge: Ints,
    neighbour: Ints,
    edge_of: Ints,
    weight: Floats,
    roots: Ints,
    group_size: Floats,
    most: int,
    length: Floats,
    flow: Floats,
    sent: Floats,
) -> float:
    """Send flow from each root that has more vertices near it than its group could hold.

    A root sends equally to the vertices of its shortest-path tree, at most `most` of them within
    distance 1, and lengthens the edges used until they are far enough. `sent` adds up what each
    root sends to one vertex. Returns the total sent, counting the root's own share.
    """
    distance = np.ones(len(sent))
    parent, parent_edge = np.zeros(len(sent), np.int64), np.zeros(len(sent), np.int64)
    below, tree = np.zeros(len(sent), np.int64), np.zeros(most, np.int64)
    total = 0.0
    for root in roots:
        distance[root], size = 0.0, 0
        waiting = [(0.0, root)]
        while waiting and size < most:
            reach, vertex = heapq.heappop(waiting)
            if reach > distance[vertex]:
                continue
            tree[size], below[vertex] = vertex, 1
            size += 1
            for arc in range(first_edge[vertex], first_edge[vertex + 1]):
                other, further = neighbour[arc], reach + length[edge_of[arc]]
                if further < distance[other]:
                    distance[other], parent[other], parent_edge[other] = (
                        further,
                        vertex,
                        edge_of[arc],
                    )
                    heapq.heappush(waiting, (further, other))
        for _, vertex in waiting:
            distance[vertex] = 1.0
        distance[root] = 1.0
        shortfall, slope = size - group_size[root], 0.0
        for at in range(size - 1, 0, -1):
            vertex = tree[at]
            edge = parent_edge[vertex]
            distance[vertex] = 1.0
            below[parent[vertex]] += below[vertex]
            shortfall -= below[vertex] * length[edge]
            slope += below[vertex] ** 2 * length[edge] / weight[edge]
        if size > group_size[root] and shortfall > 0:
            # Newton's step, in logarithms.
            wanted = size - group_size[root]
            amount = (wanted - shortfall) * math.log(wanted / (wanted - shortfall)) / slope
            sent[root] += amount
            total += amount * size
            for vertex in tree[1:size]:
                edge, added = parent_edge[vertex], amount * below[vertex]
                flow[edge] += added
                length[edge] = min(length[edge] * math.exp(added / weight[edge]), _LONGEST)
    return total
