"""The models that choose rails for ranks, and GPUs on those rails."""

from collections import Counter

import numpy as np
from ortools.graph.python import linear_sum_assignment  # type: ignore[import-untyped]
from ortools.sat.python import cp_model

from placer.arrays import Floats, Ints, members_of
from placer.solve.control import SearchControl
from placer.solve.exact import cp_sat
from placer.solve.problem.partition import merge_edges

MOST_CHOICES = 40_000
_MOST_WISHES = 8_000
_WORK_INSIDE_HOST = 10.0


def colour_lanes(
    lane: Ints,
    slot: Ints,
    in_order: Ints,
    offers: dict[int, Counter[int]],
    wishes: tuple[Ints, Ints, Floats],
    work: float,
    control: SearchControl,
) -> Ints | None:
    """Give each lane a rail that its slots offer, keeping the most bytes on one rail."""
    offered = offers[max(offers)]
    a, b, (size,) = merge_edges(lane[wishes[0]], lane[wishes[1]], wishes[2][None])
    if len(a) * len(offered) > _MOST_WISHES:
        a, b, size = a[:0], b[:0], size[:0]
    # A rank that is a lane of its own, and wishes for nothing, takes whichever GPU is left.
    matters = (np.bincount(lane) > 1) | np.isin(np.arange(lane.max() + 1), [a, b])
    if matters.sum() * len(offered) > MOST_CHOICES:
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
    if not (answer := cp_sat.solve("rails", model, work, control)).is_found:
        return None
    rail_of_lane = np.full(len(matters), -1)
    for (x, rail), variable in on.items():
        if answer.solver.boolean_value(variable):
            rail_of_lane[x] = rail
    return np.concatenate([_fill_in(rail_of_lane[each], offers[len(each)]) for each in by_slot])


def _fill_in(rails: Ints, offered: Counter[int]) -> Ints:
    left = list((offered - Counter(rails.tolist())).elements())
    rails[rails < 0] = left[: np.count_nonzero(rails < 0)]
    return rails


def match_gpus(wanted: tuple[int, ...], offered: tuple[int, ...]) -> tuple[int, ...]:
    """Give most ranks a GPU on the rail that they want. `offered` is -1 for a GPU that is taken."""
    free = [gpu for gpu, rail in enumerate(offered) if rail >= 0]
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
    answer = cp_sat.solve("GPUs in a host", model, _WORK_INSIDE_HOST, SearchControl())
    assert answer.is_found, "an assignment always exists"
    return tuple(gpu for (_, gpu), variable in on.items() if answer.solver.boolean_value(variable))


def assign_rails(gains: Floats, usual: Ints, offered: Ints) -> Ints:
    """Give each row an offered rail, for the greatest total gain; on a tie, the usual one."""
    if not len(usual):
        return usual
    count = len(offered)
    worth = np.zeros((count, count), dtype=np.int64)
    shares = gains[:, offered] / (gains.max() or 1)
    worth[: len(usual)] = np.round(shares * 1e9) * (count + 1) + (usual[:, None] == offered)
    solver = linear_sum_assignment.SimpleLinearSumAssignment()
    rows, columns = np.divmod(np.arange(count * count, dtype=np.int32), count)
    solver.add_arcs_with_cost(rows, columns, -worth.ravel())
    solver.solve()
    return offered[[solver.right_mate(row) for row in range(len(usual))]]
