"""Seeded small clusters, and an exact check of the documented hard rules.

The check knows a cluster only by the numbers that made it. It has a variable for each rank and
GPU, and imports nothing from placer.
"""

import itertools
import random
from typing import NamedTuple

from ortools.sat.python import cp_model


class Case(NamedTuple):
    fabric: str
    gpus: int  # of a host, each with a NIC
    rails: int  # leaves that a host's NICs are shared among
    rack: int  # hosts of an NVLink domain
    free: tuple[tuple[int, ...], ...]  # by host
    live: tuple[tuple[int, ...], ...]  # NICs, by host
    tp: int
    dp: int
    pp: int
    order: str
    ranks_per_host: int | None
    allow_cross_rail: bool

    @property
    def ranks(self):
        return self.tp * self.dp * self.pp

    def groups(self, axis):
        """Ranks that differ only along this axis. The order names the fastest axis first."""
        axes = self.order.split("-")[::-1]
        found = {}
        for rank, at in enumerate(itertools.product(*(range(getattr(self, x)) for x in axes))):
            others = tuple(index for x, index in zip(axes, at, strict=True) if x != axis)
            found.setdefault(others, []).append(rank)
        return list(found.values())

    def rail(self, host, gpu):
        """Of the leaf of the nearest live NIC."""
        return min(self.live[host], key=lambda nic: nic ^ gpu) * self.rails // self.gpus

    def has_route(self, host, other):
        """Where rails never meet, two hosts need one that both are on. NVLink does the rest."""
        if self.fabric != "rail-only" or host // self.rack == other // self.rack:
            return True
        return bool(set(self.live[host]) & set(self.live[other]))

    def talkers(self):
        rings = [(*ring, ring[0]) for ring in self.groups("dp")]
        return [pair for chain in rings + self.groups("pp") for pair in itertools.pairwise(chain)]


def make_case(seed):
    """The job is drawn to need nearly all the free GPUs, so that most cases are tight."""
    dice = random.Random(seed)
    fabric = dice.choice(["rail-optimized"] * 3 + ["rail-only", "fat-tree"])
    gpus, rack = dice.choice([(2, 1), (4, 1), (4, 1), (8, 1), (2, 2), (2, 3), (4, 2), (4, 3)])
    rails = {"fat-tree": 1, "rail-only": gpus}.get(fabric) or dice.choice([gpus, gpus, gpus, 2])
    hosts = dice.randint(2, 24 // max(gpus, 4)) if rack == 1 else rack * dice.randint(1, 6 // rack)
    taken, dead = dice.choice([0.1, 0.25, 0.4]), dice.choice([0, 0.1, 0.3])

    def some(chance):
        return tuple(at for at in range(gpus) if dice.random() >= chance)

    free = tuple(some(taken) or (dice.randrange(gpus),) for _ in range(hosts))
    live = tuple(some(dead) or (dice.randrange(gpus),) for _ in range(hosts))
    if fabric == "rail-only" and rack > 1:
        # Otherwise a route would also depend on which of a rack's hosts can relay.
        live = tuple(tuple(sorted({0, *nics})) for nics in live)
    total = sum(map(len, free))
    shapes = itertools.product([1, 2, 4, 8], range(1, 13), range(1, 5))
    shapes = [s for s in shapes if (s[0] <= gpus * rack and s[1] * s[2] > 1) or s[0] == 2]
    ranks = total - dice.choice([0, 0, 0, 1, 1, 2, 3, 4])
    shapes = [shape for shape in shapes if shape[0] * shape[1] * shape[2] <= max(total, 2)]
    tp = dice.choice(sorted({shape[0] for shape in shapes}))
    near = sorted((s for s in shapes if s[0] == tp), key=lambda s: abs(tp * s[1] * s[2] - ranks))
    return Case(
        *(fabric, gpus, rails, rack, free, live, *dice.choice(near[:3])),
        order=dice.choice(["tp-dp-pp"] * 5 + ["tp-pp-dp"] * 2 + ["dp-tp-pp"]),
        ranks_per_host=dice.randint(1, gpus) if dice.random() < 0.1 else None,
        allow_cross_rail=dice.random() < 0.3,
    )


def broken(case, where):
    """The rules that a (host, GPU) for each rank breaks, whatever the flags."""
    hosts = [host for host, _ in where]
    runs = [(host, len(list(ranks))) for host, ranks in itertools.groupby(hosts)]
    size = case.ranks_per_host
    holds = {
        "one rank per GPU": len(set(where)) == case.ranks == len(where),
        "free": all(gpu in case.free[host] for host, gpu in where),
        "consecutive": len(runs) == len(set(hosts)),
        "ranks per host": not size or ({n for _, n in runs[:-1]} <= {size} and runs[-1][1] <= size),
        "tp": all(len({hosts[r] // case.rack for r in each}) == 1 for each in case.groups("tp")),
        "route": all(case.has_route(hosts[a], hosts[b]) for a, b in case.talkers()),
        "rail": all(_shared_rails(case, [where[r] for r in ring]) for ring in case.groups("dp")),
    }
    return {rule for rule, is_kept in holds.items() if not is_kept}


def _shared_rails(case, members):
    rails = {}
    for host, gpu in members:
        rails.setdefault(host // case.rack, set()).add(case.rail(host, gpu))
    return set.intersection(*rails.values())


def exact_placement(case, keep_rails, old=(), most_moves=0):
    """A (host, GPU) for each rank, or None if there is none.

    For a repair, `old` is the placement before; ranks on hosts with no free GPU are lost.
    """
    model, ranks, hosts = cp_model.CpModel(), range(case.ranks), range(len(case.free))
    gpus = [(host, gpu) for host in hosts for gpu in case.free[host]]
    on = {(rank, gpu): model.new_bool_var("") for rank in ranks for gpu in gpus}
    at = {(r, h): sum(on[r, (h, gpu)] for gpu in case.free[h]) for r in ranks for h in hosts}
    racks = range(len(hosts) // case.rack)
    inside = {
        (r, d): sum(at[r, h] for h in hosts if h // case.rack == d) for r in ranks for d in racks
    }
    for rank in ranks:
        model.add_exactly_one(on[rank, gpu] for gpu in gpus)
    for gpu in gpus:
        model.add_at_most_one(on[rank, gpu] for rank in ranks)
    if old or case.ranks_per_host:
        slot = [host for host, _ in old] or [rank // case.ranks_per_host for rank in ranks]
    for host in hosts:
        begins = [model.new_bool_var("") for _ in ranks]
        model.add_at_most_one(begins)
        for rank in ranks:
            model.add(begins[rank] >= at[rank, host] - (at[rank - 1, host] if rank else 0))
            if rank and (old or case.ranks_per_host):
                pair = at[rank, host], at[rank - 1, host]
                model.add(pair[0] == pair[1] if slot[rank] == slot[rank - 1] else sum(pair) <= 1)
    for group, rack in itertools.product(case.groups("tp"), racks):
        for rank in group:
            model.add(inside[rank, rack] == inside[group[0], rack])
    for (a, b), host, other in itertools.product(case.talkers(), hosts, hosts):
        if not case.has_route(host, other):
            model.add(at[a, host] + at[b, other] <= 1)
    for ring in case.groups("dp") if keep_rails else ():
        uses = [model.new_bool_var("") for _ in range(case.rails)]
        model.add_exactly_one(uses)
        for rack, rail in itertools.product(racks, range(case.rails)):
            there = [x for x in gpus if x[0] // case.rack == rack and case.rail(*x) == rail]
            carriers = sum(on[rank, gpu] for rank in ring for gpu in there)
            for rank in ring:
                model.add(carriers >= inside[rank, rack] + uses[rail] - 1)
    healthy = [(rank, gpu) for rank, gpu in enumerate(old) if case.free[gpu[0]]]
    for rank, gpu in healthy:
        model.add(at[rank, gpu[0]] == on[rank, gpu])
    model.add(sum(on[each] for each in healthy) >= len(healthy) - most_moves)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    status = solver.solve(model)
    assert status in (cp_model.OPTIMAL, cp_model.INFEASIBLE)
    if status == cp_model.INFEASIBLE:
        return None
    return [gpu for (_, gpu), flag in on.items() if solver.value(flag)]
