"""Decides whether an interrupted search should replace the plans that a folder holds."""

from collections.abc import Mapping
from pathlib import Path

from placer.errors import InputError
from placer.fabric.graph import Fabric
from placer.planning.plan import Plan, load_plan
from placer.planning.saved.saved_parts import dump_fabric, dump_workload
from placer.solve import is_better_for_all_jobs


def are_no_worse(plans: Mapping[Path, Plan], fabric: Fabric) -> bool:
    """Return whether the folders hold plans for the same jobs that are, together, as good."""
    try:
        pairs = [(load_plan(folder), plan) for folder, plan in plans.items()]
    except InputError:
        return False
    if not all(_still_serves(old, new, fabric) for old, new in pairs):
        return False
    scores = [(old.placement.ranks, old.score, new.score) for old, new in pairs]
    return not is_better_for_all_jobs(scores, pairs[0][1].choices.objective)


def _still_serves(old: Plan, new: Plan, fabric: Fabric) -> bool:
    """Return whether the old plan solves the same problem, on GPUs and NICs that still work."""
    place = old.placement
    return (
        _problem(old) == _problem(new)
        and bool(fabric.free[place.host, place.gpu].all())
        and bool((fabric.nic_up == place.fabric.nic_up)[place.host].all())
    )


def _problem(plan: Plan) -> tuple[object, ...]:
    workload = dump_workload(plan.workload) | {"assumptions": None}
    description = dump_fabric(plan.placement.fabric)["description"]
    return workload, description, plan.choices.objective, plan.choices.rules, len(plan.spares)
