"""The maps of a plan's page: its own placement beside its rival's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from placer.errors import counted
from placer.fabric.graph import Fabric
from placer.planning.plan import Plan
from placer.report import plan_words as words
from placer.report.figures import shortened
from placer.report.pages.maps.colourings import colourings
from placer.report.pages.maps.host_map import host_map, hostlist, layout_facts
from placer.report.pages.maps.map_layout import MapLayout, lay_out
from placer.report.pages.maps.places import POD
from placer.score.links.paths import Paths


def maps_section(plan: Plan, paths: Mapping[str, Paths]) -> dict[str, Any]:
    fabric = plan.placement.fabric
    marks = {
        mark: known
        for mark, hosts in (("spare", plan.spares), ("failed", plan.failed))
        if (known := [host for host in hosts if host in fabric.host_index])
    }
    marked = [fabric.host_index[host] for hosts in marks.values() for host in hosts]
    used = [[*np.unique(each.placement.host).tolist(), *marked] for each in paths.values()]
    layout, ways = lay_out(fabric, used), colourings(plan.workload)
    drawn = {}
    for name, each in paths.items():
        is_own = name == words.own_name(plan)
        shown = {mark: hosts for mark, hosts in marks.items() if is_own or mark == "failed"}
        drawn[name] = host_map(each, layout, ways, shown)
    return {
        "layout": layout,
        "colourings": ways,
        "marks": list(marks),
        "cells": {name: each.cells for name, each in drawn.items()},
        "differ": not all(all(x.is_in_map) for pod in layout.pods for x in pod.blocks),
        "left_out": _left_out(fabric, layout),
        "facts": layout_facts(fabric, layout)
        | {"maps": [{"name": name, **each.facts} for name, each in drawn.items()]},
    }


def _left_out(fabric: Fabric, layout: MapLayout) -> dict[str, Any] | None:
    """Describe the hosts that no map shows, in a sentence and a table by pod."""
    pods = [pod for pod in layout.pods if len(pod.left_out)]
    if not pods:
        return None
    is_free = fabric.free.sum(axis=1) == fabric.gpus_per_host
    hidden = layout.cell_of_host < 0
    whole = sum(not pod.blocks for pod in pods)
    rows = [
        [
            pod.name,
            shortened(hostlist(fabric, pod.left_out), 48),
            f"{len(pod.left_out):,}",
            f"{is_free[pod.left_out].sum():,}",
        ]
        for pod in pods
    ]
    first = 0 if POD in layout.levels else 1
    return {
        "summary": f"Left out: {hidden.sum():,} of {counted(len(hidden), 'host')} "
        f"({is_free[hidden].sum():,} free), where no rank runs"
        + (f", among them {counted(whole, 'whole pod')}" if whole else ""),
        "titles": ["pod", "hosts", "left out", "free"][first:],
        "rows": [row[first:] for row in rows],
        "words": 2 - first,
    }
