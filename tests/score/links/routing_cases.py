"""Random small fabrics, their routes and their best paths, with none of placer's code."""

import math
import random
from collections import defaultdict
from unittest import mock

from ortools.sat.python import cp_model

GB = 10**9


def busiest_link_only():
    """While this holds, a phase's seconds are its busiest link's, which pinning minimises."""
    return mock.patch("placer.score.links.sharing.MAX_SHARED_CONNECTIONS", 0)


def random_case(seed):
    """Two or three tiers, with planes, parallel cables, mixed speeds and failures; and traffic."""
    draw = random.Random(seed)
    planes, pods, is_regular = draw.choice([1, 1, 2]), draw.choice([1, 2]), draw.random() < 0.4
    spines, width = planes * draw.randint(1, 3), draw.randint(1, 2)
    switches, links, hosts = [], [], []

    def link(lower, upper, cables):
        found = {"lower": lower, "upper": upper, "cables": cables * width, "gbps": 100, "down": []}
        if not is_regular:
            found |= {"cables": cables * draw.randint(1, 2), "gbps": draw.choice([50, 100, 200])}
            found["down"] = [n for n in range(found["cables"]) if draw.random() < 0.12]
        links.append(found)

    for pod in range(pods):
        # One entry with copies, or switches listed one by one, as an import gives them.
        above = [f"s{pod}"] if planes > 1 or pods > 1 else [f"s{n}" for n in range(spines)]
        down = [0] * (spines > len(above) and draw.random() < 0.15)
        switches += [{"name": x, "copies": spines // len(above), "down": down} for x in above]
        if pods > 1:
            link(above[0], "core", 2 * spines)
        for leaf in (f"l{pod}-{n}" for n in range(draw.randint(2, 4 if pods == 1 else 2))):
            switches.append({"name": leaf, "copies": planes, "down": []})
            hosts += [{"names": f"h{len(hosts) + n}", "leaves": [leaf]} for n in range(2)]
            for name in above:
                link(leaf, name, spines // len(above))
    switches += [{"name": "core", "copies": spines * draw.randint(1, 2), "down": []}] * (pods > 1)
    sizes = draw.choice([[1], [1, 2], range(1, 20)])
    pairs = sorted({tuple(draw.sample(range(len(hosts)), 2)) for _ in range(draw.randint(3, 12))})
    description = {
        "host": {"gpus": 1, "nic_ports": planes},
        "network": {"routing": "pinned", "qps": draw.randint(1, 2), "channels": 1},
        "switches": switches,
        "links": links,
        "hosts": hosts,
    }
    return description, [(src, dst, draw.choice(sizes) * GB) for src, dst in pairs]


def _copies(description):
    """Each entry's switches by name; None for one that has failed."""
    return {
        x["name"]: [
            None if n in x["down"] else x["name"] + f"/{n}" * (x["copies"] > 1)
            for n in range(x["copies"])
        ]
        for x in description["switches"]
    }


def cables_of(description):
    """Bytes per second for each live (switch, cable, next switch)."""
    copies, rates = _copies(description), {}
    for link in description["links"]:
        for n in set(range(link["cables"])) - set(link["down"]):
            ends = copies[link["lower"]], copies[link["upper"]]
            a, b = (end[n * len(end) // link["cables"]] for end in ends)
            if a and b:
                rates[a, n, b] = rates[b, n, a] = link["gbps"] * GB / 8
    return rates


def routes_between(description, src, dst):
    """For each plane, the live routes between two hosts over the lowest tier that joins them."""
    a, b = (description["hosts"][host]["leaves"][0] for host in (src, dst))
    if a == b:
        return []
    tiers = "sl" if a[1] == b[1] else "scsl"
    copies, cables, planes = _copies(description), sorted(cables_of(description)), []
    for first, last in zip(copies[a], copies[b], strict=True):
        routes = [[(None, None, first)]]
        for tier in tiers:
            onward = [step for step in cables if step[2][0] == tier]
            routes = [[*way, step] for way in routes for step in onward if step[0] == way[-1][2]]
        planes.append([way[1:] for way in routes if way[-1][2] == last])
    return planes


def best_seconds(description, rows):
    """The least time on the busiest cable, proved by CP-SAT."""
    model, rates, carried = cp_model.CpModel(), cables_of(description), defaultdict(list)
    flows = math.ceil(description["network"]["qps"] / description["host"]["nic_ports"])
    for src, dst, size in rows:
        planes = [routes for routes in routes_between(description, src, dst) if routes]
        for routes in planes:
            taken = [model.new_int_var(0, flows, "") for _ in routes]
            model.add(sum(taken) == flows)
            for count, route in zip(taken, routes, strict=True):
                for step in route:
                    # In hundredths of a second, which makes every case's times whole.
                    carried[step].append(
                        count * round(100 * size / len(planes) / flows / rates[step])
                    )
    longest = model.new_int_var(0, 10**6, "")
    for times in carried.values():
        model.add(sum(times) <= longest)
    model.minimize(longest)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    assert solver.solve(model) == cp_model.OPTIMAL
    return solver.value(longest) / 100
