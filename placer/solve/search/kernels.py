"""The inner loops that are too slow in Python, compiled by Numba on first use and cached.

They allocate nothing and call no NumPy function, which keeps that first compilation short.
"""

import math

from placer.arrays import Floats, Ints
from placer.compiling import compiled


@compiled
def cut_curve(
    cost: Floats,
    inner: Floats,
    shortest: Ints,
    longest: Ints,
    count: Ints,
    prices: Floats,
    spare: int,
    value: Floats,
    left: Ints,
    step: Ints,
) -> None:
    """Cut a curve into runs, by dynamic programming over its positions.

    A run of `length` from `start` in a group of class c costs cost[start, length] +
    inner[c, length] + prices[c]. With `spare` below 0 classes never run out, and the result is a
    Lagrangian bound. Otherwise each position remembers, in `left`, the groups and the spare places
    that its best path leaves. `step` receives each position's last run: its length and class.
    """
    size, classes = len(value) - 1, len(count)
    for position in range(size + 1):
        value[position] = math.inf
    value[0] = 0.0
    for c in range(classes):
        left[0, c] = count[c]
    left[0, classes] = spare
    for start in range(size):
        if value[start] == math.inf:
            continue
        if start and spare >= 0:
            length, c = step[start, 0], step[start, 1]
            for other in range(classes + 1):
                left[start, other] = left[start - length, other]
            left[start, c] -= 1
            left[start, classes] -= longest[c] - length
        covered = 0
        for c in range(classes):
            # A class with `shortest` 0 takes only the lengths that no smaller class can.
            first = shortest[c] if shortest[c] else covered + 1
            if spare >= 0:
                if left[start, c] == 0:
                    continue
                first = max(first, longest[c] - left[start, classes])
            covered = longest[c]
            base = value[start] + prices[c]
            for length in range(first, min(longest[c], size - start) + 1):
                total = base + cost[start, length] + inner[c, length]
                if total < value[start + length]:
                    value[start + length] = total
                    step[start + length, 0] = length
                    step[start + length, 1] = c


@compiled
def anneal_steps(
    first_edge: Ints,
    neighbour: Ints,
    edge_cost: Floats,
    need: Ints,
    group: Ints,
    room: Ints,
    parent: Ints,
    capacity: Ints,
    identity: Ints,
    place: Ints,
    load: Ints,
    member: Ints,
    index: Ints,
    thresholds: Floats,
    temperature: float,
    steps: int,
    state: int,
) -> float:
    """Move units to their neighbours' bins, pushing another unit on if the bin is full.

    Siblings that can hold each other's units also trade `capacity` and `identity`, which is free
    and brings spare places to where they help. Returns the change in cost.
    """
    units, bins, levels = len(place), len(load), group.shape[1]
    change = 0.0
    for _ in range(steps):
        state = state * 6364136223846793005 + 1442695040888963407
        unit = ((state >> 40) & 0xFFFFFF) * units >> 24
        degree = first_edge[unit + 1] - first_edge[unit]
        home = place[unit]
        target = ((state >> 16) & 0xFFFFFF) * bins >> 24
        if degree and state & 0xFC00:
            target = place[neighbour[first_edge[unit] + (((state >> 24) & 0xFFFF) * degree >> 16)]]
        if target == home:
            continue
        state = state * 6364136223846793005 + 1442695040888963407
        allowed = temperature * thresholds[(state >> 52) & 0xFFF]
        trade = home + ((state >> 40) & 0x1F) - 16
        if (
            0 <= trade < bins
            and parent[trade] == parent[home]
            and load[trade] <= capacity[home]
            and load[home] <= capacity[trade]
        ):
            capacity[home], capacity[trade] = capacity[trade], capacity[home]
            identity[home], identity[trade] = identity[trade], identity[home]
        mover, source, destination = unit, home, target
        first_change, tries = 0.0, 0
        while True:
            delta = math.inf
            if need[mover] <= room[destination]:
                delta = first_change
                for edge in range(first_edge[mover], first_edge[mover + 1]):
                    other = place[neighbour[edge]]
                    before, after = 0, 0
                    for level in range(levels):
                        before += group[source, level] != group[other, level]
                        after += group[destination, level] != group[other, level]
                    delta += edge_cost[edge, after] - edge_cost[edge, before]
            if not tries:
                if delta > allowed:
                    break
                place[unit] = target
                first_change = delta
            if delta <= allowed and (
                load[destination] < capacity[destination] or destination == home
            ):
                change += delta
                for turn in range(2 if tries else 1):
                    source = target if turn else home
                    moved = mover if turn else unit
                    arrival = destination if turn else target
                    load[source] -= 1
                    last = member[source, load[source]]
                    member[source, index[moved]] = last
                    index[last] = index[moved]
                    member[arrival, load[arrival]] = moved
                    index[moved] = load[arrival]
                    load[arrival] += 1
                    place[moved] = arrival
                break
            # The target is full: try a few of its units, each towards one of its own neighbours.
            source, destination = target, target
            while destination == target and tries <= 2 * load[target]:
                tries += 1
                state = state * 6364136223846793005 + 1442695040888963407
                mover = member[target, ((state >> 40) & 0xFFFFFF) * load[target] >> 24]
                degree = first_edge[mover + 1] - first_edge[mover]
                destination = home
                if degree and state & 0xF000:
                    pick = first_edge[mover] + (((state >> 24) & 0xFFFF) * degree >> 16)
                    destination = place[neighbour[pick]]
                if destination != home and load[destination] == capacity[destination]:
                    destination = target
            if destination == target or not load[target]:
                place[unit] = home
                break
    return change


@compiled
def relieve_steps(
    first_edge: Ints,
    neighbour: Ints,
    edge_load: Floats,
    need: Ints,
    group: Ints,
    room: Ints,
    first_seat: Ints,
    cables: Floats,
    phase_weight: Floats,
    seat_bin: Ints,
    seat: Ints,
    occupant: Ints,
    pressure: Floats,
    totals: Floats,
    change: Floats,
    thresholds: Floats,
    temperature: float,
    steps: int,
    state: int,
) -> None:
    """Swap the contents of two seats, to lower a smooth maximum of the groups' uplink loads.

    The cost is the sum over phases of phase_weight * log(totals), where totals is 1 plus each
    group's cables * exp(pressure), and pressure is the edge_load that leaves a group, per cable.
    The last "phase" of edge_load is a plain cost for cutting the edge.
    """
    units, bins, levels, phases = len(seat), len(room), group.shape[1], len(totals)
    for _ in range(steps):
        state = state * 6364136223846793005 + 1442695040888963407
        unit = ((state >> 40) & 0xFFFFFF) * units >> 24
        degree = first_edge[unit + 1] - first_edge[unit]
        home, target = seat_bin[seat[unit]], ((state >> 16) & 0xFFFFFF) * bins >> 24
        if degree and state & 0xE000:
            pick = first_edge[unit] + (((state >> 24) & 0xFFFF) * degree >> 16)
            target = seat_bin[seat[neighbour[pick]]]
        state = state * 6364136223846793005 + 1442695040888963407
        seats = first_seat[target + 1] - first_seat[target]
        new_seat = first_seat[target] + (((state >> 28) & 0xFFFFFF) * seats >> 24)
        other = occupant[new_seat]
        if target == home or need[unit] > room[target] or (other >= 0 and need[other] > room[home]):
            continue
        delta = 0.0
        for phase in range(phases + 1):
            total = totals[phase] if phase < phases else 0.0
            for level in range(levels):
                here, there = group[home, level], group[target, level]
                if here == there:
                    break
                at_home, at_target = 0.0, 0.0
                for turn in range(2 if other >= 0 else 1):
                    mover, sign = (other, -1.0) if turn else (unit, 1.0)
                    for edge in range(first_edge[mover], first_edge[mover + 1]):
                        if neighbour[edge] != unit and neighbour[edge] != other:
                            far = group[seat_bin[seat[neighbour[edge]]], level]
                            load = sign * edge_load[edge, level, phase]
                            at_home += load if far == here else -load
                            at_target += -load if far == there else load
                if phase == phases:
                    delta += (at_home + at_target) / 2
                    continue
                for side in range(2):
                    which = there if side else here
                    step = (at_target if side else at_home) / cables[which]
                    change[level, phase, side] = step
                    total += cables[which] * math.exp(pressure[which, phase]) * math.expm1(step)
            if phase < phases:
                change[levels, phase, 0] = max(total, 1.0)
                delta += phase_weight[phase] * math.log(max(total, 1.0) / totals[phase])
        if delta <= temperature * thresholds[(state >> 52) & 0xFFF]:
            for phase in range(phases):
                totals[phase] = change[levels, phase, 0]
                for level in range(levels):
                    if group[home, level] != group[target, level]:
                        pressure[group[home, level], phase] += change[level, phase, 0]
                        pressure[group[target, level], phase] += change[level, phase, 1]
            occupant[seat[unit]], occupant[new_seat] = other, unit
            if other >= 0:
                seat[other] = seat[unit]
            seat[unit] = new_seat
