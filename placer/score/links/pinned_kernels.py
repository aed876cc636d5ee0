"""The inner loops of path pinning. They allocate nothing, which keeps compilation short."""

from placer.arrays import Floats, Ints
from placer.compiling import compiled

_NEVER = 1e300


@compiled
def count_off(labels: Ints, counter: Ints, result: Ints) -> None:
    """Compute `arrays.occurrence` without a sort. `counter` has a zero for each label."""
    for at in range(len(labels)):
        result[at] = counter[labels[at]]
        counter[labels[at]] += 1


@compiled
def colour_edges(left: Ints, right: Ints, colours: Ints, edge_at: Ints, colour: Ints) -> None:
    """Colour a bipartite graph's edges so that no two at a vertex are alike, after Konig.

    edge_at[vertex + c] is the vertex's edge of colour c, or -1. A vertex has no more edges than
    colours, and edges that meet have the same number of colours.
    """
    wanted = 0
    for edge in range(len(left)):
        here, there, count = left[edge], right[edge], colours[edge]
        # Taking colours in turn spreads the flows of many leaves over the tier above as well.
        free_here = free_there = -1
        for _ in range(count):
            wanted = wanted + 1 if wanted + 1 < count else 0
            if edge_at[here + wanted] < 0:
                free_here = wanted
            if edge_at[there + wanted] < 0:
                free_there = wanted
            if free_here == wanted and free_there == wanted:
                break
        # Exchange the two colours along the path from `there`, which cannot reach `here`.
        at, old, new = there, free_here, free_there
        while old != new:
            onward = edge_at[at + old]
            edge_at[at + old], edge_at[at + new] = edge_at[at + new], onward
            if onward < 0:
                break
            colour[onward] = new
            at, old, new = left[onward] + right[onward] - at, new, old
        colour[edge] = free_here
        edge_at[here + free_here] = edge_at[there + free_here] = edge


@compiled
def _overload(fullness: float) -> float:
    """Return a cable's cost: 0 up to the target, and more than in proportion past it."""
    return (fullness - 1) * fullness if fullness > 1 else 0.0


@compiled
def _reroute(
    path: Ints,
    state: int,
    size: float,
    turn: int,
    graph: tuple[Ints, Ints, Ints],
    cables: Floats,
    reached: Floats,
    stack: Ints,
    spent: Floats,
) -> int:
    """Put one flow on its least overloaded path, by branch and bound. Returns the options tried.

    Rows of `cables` are load, 1 / capacity and penalty. The flow is not in the load.
    """
    first_option, option_cable, option_next = graph
    best = _NEVER if path[0] < 0 else 0.0
    for hop in range(len(path)):
        cable = path[hop]
        if cable >= 0:
            load, scale = cables[cable, 0], cables[cable, 1]
            best += cables[cable, 2] * (_overload((load + size) * scale) - _overload(load * scale))
    depth, work = 0, 0
    stack[0, 0], stack[0, 1], spent[0] = state, 0, 0.0
    while depth >= 0 and best > 0:
        state, tried = stack[depth, 0], stack[depth, 1]
        options = first_option[state + 1] - first_option[state]
        if tried == options or spent[depth] >= best:
            depth -= 1
            continue
        if tried == 0:
            stack[depth, 3] = ((turn * 2654435761 + state * 40503) >> 8) % options
        option = stack[depth, 3] + tried
        option += first_option[state] - (options if option >= options else 0)
        cable, after = option_cable[option], option_next[option]
        stack[depth, 1], stack[depth, 2] = tried + 1, cable
        work += 1
        load, scale = cables[cable, 0], cables[cable, 1]
        cost = spent[depth] + cables[cable, 2] * (
            _overload((load + size) * scale) - _overload(load * scale)
        )
        if cost >= best:
            continue
        if after < 0:
            best = cost
            for hop in range(len(path)):
                path[hop] = stack[hop, 2] if hop <= depth else -1
        elif reached[after, 0] != turn or cost < reached[after, 1]:
            reached[after, 0], reached[after, 1] = turn, cost
            depth += 1
            stack[depth, 0], stack[depth, 1], spent[depth] = after, 0, cost
    return work


@compiled
def relieve(
    paths: Ints,
    first_state: Ints,
    size: Floats,
    graph: tuple[Ints, Ints, Ints],
    cables: Floats,
    reached: Floats,
    stack: Ints,
    spent: Floats,
    ring: Ints,
    queue: Ints,
    patience: int,
) -> None:
    """Route the flows that have no path, then move flows until no cable is past its capacity.

    Cables take turns to offer their oldest flow a move, and a cable's penalty grows while it is
    too full, so that it pushes flows even onto full cables, which pass others on. The search
    gives up after `patience` work without a new low in the total overload.

    `ring` holds a circular list for each cable: its head, then a node for each hop of each flow.
    A row of `queue` has a place in the line of full cables, and whether that cable is in line.
    """
    flows, hops, count = len(paths), paths.shape[1], len(cables)
    for cable in range(count):
        ring[cable, 0] = ring[cable, 1] = cable
    front = waiting = turn = idle = 0
    overload, least = 0.0, _NEVER
    while turn < 2 * flows or (waiting > 0 and idle < patience):
        turn += 1
        full = -1
        if turn <= 2 * flows:
            # Flows that have a path go first, so that the others see where there is room.
            flow = turn - 1 if turn <= flows else turn - 1 - flows
            if (paths[flow, 0] < 0) == (turn <= flows):
                continue
        else:
            full = queue[front, 0]
            front, waiting = (front + 1) % count, waiting - 1
            if cables[full, 0] * cables[full, 1] <= 1:
                queue[full, 1] = 0
                continue
            queue[(front + waiting) % count, 0] = full
            waiting += 1
            flow = (ring[full, 1] - count) // hops
            cables[full, 2] += size[flow] / cables[full, 0]
        for sign in range(-1 if full >= 0 else 1, 2, 2):
            if sign > 0 and turn > flows:
                path, state = paths[flow], first_state[flow]
                work = _reroute(path, state, size[flow], turn, graph, cables, reached, stack, spent)
                idle += work + 20
            for hop in range(hops):
                cable, node = paths[flow, hop], count + flow * hops + hop
                if cable < 0:
                    break
                overload -= _overload(cables[cable, 0] * cables[cable, 1])
                cables[cable, 0] += sign * size[flow]
                overload += _overload(cables[cable, 0] * cables[cable, 1])
                if sign < 0:
                    ring[ring[node, 0], 1], ring[ring[node, 1], 0] = ring[node, 1], ring[node, 0]
                    continue
                last = ring[cable, 0]
                ring[node, 0], ring[node, 1] = last, cable
                ring[last, 1] = ring[cable, 0] = node
                if cables[cable, 0] * cables[cable, 1] > 1 and queue[cable, 1] == 0:
                    queue[(front + waiting) % count, 0], queue[cable, 1] = cable, 1
                    waiting += 1
        if full < 0:
            idle = 0
        elif overload < least * 0.999 and overload > 0:
            least, idle = overload, 0
