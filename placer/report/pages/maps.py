"""The maps of a plan's page: its own placement beside its rival's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from placer.planning.results import Plan
from placer.report import plan_words as words
from placer.report.pages.colourings import colourings
from placer.report.pages.host_map import cell_facts, host_map
from placer.report.pages.map_layout import lay_out
from placer.score.paths import Paths


def maps_section(plan: Plan, paths: Mapping[str, Paths]) -> dict[str, Any]:
    fabric = plan.placement.fabric
    marks = {
        mark: known
        for mark, hosts in (("spare", plan.spares), ("failed", plan.failed))
        if (known := [host for host in hosts if host in fabric.host_index])
    }
    marked = [fabric.host_index[host] for hosts in marks.values() for host in hosts]
    used = np.concatenate([each.placement.host for each in paths.values()])
    layout, ways = lay_out(fabric, [*used.tolist(), *marked]), colourings(plan.workload)
    drawn = {}
    for name, each in paths.items():
        is_own = name == words.own_name(plan)
        shown = {mark: hosts for mark, hosts in marks.items() if is_own or mark == "failed"}
        drawn[name] = host_map(each, layout, ways, shown, f"The hosts that {name} uses")
    return {
        "layout": layout,
        "colourings": ways,
        "marks": list(marks),
        "drawings": {name: each.drawing for name, each in drawn.items()},
        "facts": {
            **cell_facts(fabric, layout),
            "jobs": [each.jobs for each in drawn.values()],
            "marks": [each.marks for each in drawn.values()],
        },
    }
