"""CP-SAT gives each rank a rail, and then a GPU on that rail inside its host."""

import functools
import itertools
from collections import Counter, defaultdict

import numpy as np
from ortools.sat.python import cp_model

from placer.arrays import Ints, components, members_of, occurrence, relabel
from placer.fabric.graph import Fabric
from placer.score.links.paths import has_relay
from placer.solve.control import SearchControl
from placer.solve.problem.partition import merge_edges
from placer.solve.problem.rail_growing import Wishes, bytes_on_rail, grow_rails
from placer.solve.problem.slots import Slots
from placer.workload.traffic.matrix import KINDS, Traffic
from placer.workload.workload import Workload

_MOST_CHOICES = 40_000
_MOST_WISHES = 8_000
_WORK = 1.0


def rails_for_ranks(workload: Workload, slots: Slots, seed: int) -> Ints:
    """Ranks take the rails in GPU order, unless that would send traffic across rails."""
    slot, position = slots.slot_of_rank, slots.position_of_rank
    unit, in_order = slots.unit[slot], np.array(slots.rails)[position]
    traffic = workload.traffic_on(unit, in_order)
    remote = (unit[traffic.src] != unit[traffic.dst]) & ~has_relay(traffic, slot, position)
    is_dp = traffic.kind == KINDS.index("dp")
    crosses = remote & (in_order[traffic.src] != in_order[traffic.dst])
    if not crosses.any():
        return in_order
    wishes = traffic.src[remote], traffic.dst[remote], traffic.bytes[remote]
    must_change = (crosses & is_dp).any()
    is_too_big = len(wishes[0]) * len(slots.rails) > _MOST_CHOICES and not must_change
    if is_too_big and workload.job:
        return in_order
    # A short slot should want the first rails, since those decide which hosts have room for it.
    offers = [{size: Counter(slots.rails[:size]) for size in np.unique(slots.sizes).tolist()}]
    if len(offers[0]) > 1:
        offers.append({size: Counter(slots.rails) for size in offers[0]})
    work = _WORK if must_change else _WORK / 10
    for offered, lane in itertools.product(offers, _lanes(workload, traffic, unit)):
        case = lane, slot, in_order, offered, wishes
        found = [None if is_too_big else _colour(*case, work, SearchControl(seed))]
        # A model's groups are regular, and few enough for CP-SAT once they are lanes.
        found += [] if workload.job else [grow_rails(*case)]
        if valid := [rail for rail in found if rail is not None]:
            if not (must_change or workload.job):
                valid.insert(0 if is_too_big else len(valid), in_order)
            return max(valid, key=lambda rail: bytes_on_rail(rail, wishes))
    return in_order


def _lanes(workload: Workload, traffic: Traffic, unit: Ints) -> list[Ints]:
    """Labellings in which ranks that must share a rail share a label; the strictest first."""
    ranks = workload.ranks
    if not workload.collectives:
        must = (traffic.kind == KINDS.index("dp")) & (unit[traffic.src] != unit[traffic.dst])
        return [relabel(components(ranks, traffic.src[must], traffic.dst[must]))]
    found = []
    # A ring needs one rail that all its stops have, and runs best with as many as possible.
    for most_lanes in (ranks, 1):
        pairs = [
            _ring_lanes(call.members, unit, most_lanes)
            for call in workload.collectives
            if call.kind == "dp"
        ]
        a, b = np.concatenate([np.zeros((2, 0), dtype=np.int64), *pairs], axis=1)
        found.append(relabel(components(ranks, a, b)))
    return found


def _ring_lanes(members: Ints, unit: Ints, most_lanes: int) -> Ints:
    """Pairs of ranks: each stop's n-th member with the first stop's."""
    ring, ranks = np.repeat(np.arange(len(members)), members.shape[1]), members.ravel()
    stop = relabel(ring * (unit.max() + 1) + unit[ranks])
    nth = occurrence(stop)
    fewest = np.bincount(stop)[stop].reshape(members.shape).min(axis=1)
    carries = nth < np.minimum(fewest[ring], most_lanes)
    lane = relabel((ring * members.shape[1] + nth)[carries])
    first = ranks[carries][np.unique(lane, return_index=True)[1]]
    return np.array([ranks[carries], first[lane]])


def _colour(
    lane: Ints,
    slot: Ints,
    in_order: Ints,
    offers: dict[int, Counter[int]],
    wishes: Wishes,
    work: float,
    control: SearchControl,
) -> Ints | None:
    """One rail per lane, within each slot's GPUs, with the most wished-for bytes on one rail."""
    offered = offers[max(offers)]
    a, b, (size,) = merge_edges(lane[wishes[0]], lane[wishes[1]], wishes[2][None])
    if len(a) * len(offered) > _MOST_WISHES:
        a, b, size = a[:0], b[:0], size[:0]
    # A rank that is a lane of its own, and wishes for nothing, takes whichever GPU is left.
    matters = (np.bincount(lane) > 1) | np.isin(np.arange(lane.max() + 1), [a, b])
    if matters.sum() * len(offered) > _MOST_CHOICES:
        return None
    model = cp_model.CpModel()
    on = {(x, r): model.new_bool_var("") for x in np.flatnonzero(matters).tolist() for r in offered}
    usual = in_order[np.unique(lane, return_index=True)[1]]
    for x in np.flatnonzero(matters).tolist():
        model.add_exactly_one(on[x, rail] for rail in offered)
    by_slot = [lane[ranks] for ranks in members_of(slot)]
    for ranks, lanes in {(len(x), tuple(x[matters[x]].tolist())): 0 for x in by_slot}:
        for rail in offered:
            model.add(cp_model.LinearExpr.sum([on[x, rail] for x in lanes]) <= offers[ranks][rail])
    gains = [variable for (x, rail), variable in on.items() if usual[x] == rail]
    values = [1] * len(gains)
    for one, other, value in zip(a.tolist(), b.tolist(), size / size.max(initial=1), strict=True):
        for rail in offered:
            gains.append(model.new_bool_var(""))
            values.append(round(value * 1e6) * (int(matters.sum()) + 1))
            model.add_bool_and(on[one, rail], on[other, rail]).only_enforce_if(gains[-1])
    model.maximize(cp_model.LinearExpr.weighted_sum(gains, values))
    if not (answer := control.solve(model, work)):
        return None
    rail_of_lane = np.full(len(matters), -1)
    for (x, rail), variable in on.items():
        if answer[0].boolean_value(variable):
            rail_of_lane[x] = rail
    return np.concatenate([_fill_in(rail_of_lane[each], offers[len(each)]) for each in by_slot])


def _fill_in(rails: Ints, offered: Counter[int]) -> Ints:
    left = list((offered - Counter(rails.tolist())).elements())
    rails[rails < 0] = left[: np.count_nonzero(rails < 0)]
    return rails


def gpus_for_ranks(fabric: Fabric, slots: Slots, host_of_slot: Ints, wanted_rail: Ints) -> Ints:
    """Each rank's GPU. Hosts that are alike, with slots that are alike, are solved once."""
    slot, position = slots.slot_of_rank, slots.position_of_rank
    width = fabric.gpus_per_host
    wanted = np.full((len(slots.sizes), width), -1)
    wanted[slot, position] = wanted_rail
    cases = np.hstack([wanted, np.where(fabric.free, fabric.gpu_rail, -1)[host_of_slot]])
    alike = defaultdict(list)
    for at, case in enumerate(map(tuple, cases.tolist())):
        alike[case].append(at)
    gpus = np.zeros_like(wanted)
    for case, members in alike.items():
        order = _inside_host(tuple(rail for rail in case[:width] if rail >= 0), case[width:])
        gpus[members, : len(order)] = order
    return gpus[slot, position]


@functools.cache
def _inside_host(wanted: tuple[int, ...], offered: tuple[int, ...]) -> tuple[int, ...]:
    """Put most ranks on the rail they want, the first ranks first; else stay near GPU order."""
    free = [gpu for gpu, rail in enumerate(offered) if rail >= 0]
    if tuple(offered[gpu] for gpu in free[: len(wanted)]) == wanted:
        return tuple(free[: len(wanted)])
    model = cp_model.CpModel()
    ranks, big = range(len(wanted)), len(offered) ** 3
    on = {(rank, gpu): model.new_bool_var("") for rank in ranks for gpu in free}
    for rank in ranks:
        model.add_exactly_one(on[rank, gpu] for gpu in free)
    for gpu in free:
        model.add_at_most_one(on[rank, gpu] for rank in ranks)
    model.maximize(
        sum(
            variable * ((offered[gpu] == wanted[rank]) * big * (big - rank) - (gpu - rank) ** 2)
            for (rank, gpu), variable in on.items()
        )
    )
    answer = SearchControl().solve(model, 10 * _WORK)
    assert answer, "an assignment always exists"
    return tuple(gpu for (_, gpu), variable in on.items() if answer[0].boolean_value(variable))
