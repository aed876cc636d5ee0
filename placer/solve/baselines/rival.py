"""What the user would get without placer, which is what a plan has to beat."""

import numpy as np

from placer.arrays import Ints
from placer.fabric.description import Scheduler
from placer.solve.baselines import kueue, slurm_block, slurm_tree
from placer.solve.baselines.registry import first_by_name
from placer.solve.baselines.request import Request
from placer.solve.baselines.simple import name_order
from placer.solve.candidates import Candidate, Judge
from placer.solve.problem.host_pool import Site

NAME_ORDER, LAUNCHER_ORDER = "name-order", "launcher-order"


def find_rival(sites: list[Site], judge: Judge) -> Candidate:
    """The launcher's order in an allocation; else what the scheduler grants; else name order."""
    fabric = sites[0].fabric
    if (scheduler := _scheduler_that_chooses(sites)) and (
        granted := _fastest_grant(f"{scheduler.kind}-default", sites, judge, None)
    ):
        return granted
    name = LAUNCHER_ORDER if fabric.is_allocated else NAME_ORDER
    return judge.examine(name, name_order(first_by_name(sites)))


def with_segments(sites: list[Site], judge: Judge) -> dict[str, Candidate]:
    """What the scheduler grants when asked to keep runs of hosts together, by the flag to give."""
    scheduler, request = _scheduler_that_chooses(sites), Request(sites[0], workload=judge.workload)
    if not scheduler or scheduler.kind == "slurm-tree":
        return {}
    flag = "--segment={}"
    if scheduler.kind == "kueue":
        flag = "kueue.x-k8s.io/podset-slice-size={}"
    hosts = request.needed
    sizes = [size for size in request.group_sizes if 1 < size < hosts and hosts % size == 0]
    found = {flag.format(size): _fastest_grant("segment", sites, judge, size) for size in sizes}
    return {name: candidate for name, candidate in found.items() if candidate}


def _scheduler_that_chooses(sites: list[Site]) -> Scheduler | None:
    fabric = sites[0].fabric
    return None if fabric.is_allocated else fabric.description.scheduler


def _fastest_grant(
    name: str, sites: list[Site], judge: Judge, segment: int | None
) -> Candidate | None:
    """None if the job would wait. Where versions differ, the user is taken to have the better."""
    scheduler, site = sites[0].fabric.description.scheduler, sites[0]
    assert scheduler
    grants = {places.tobytes(): places for places in _grants(scheduler, Request(site), segment)}
    found = [judge.examine(name, site.in_order(places)) for places in grants.values()]
    return min(found, key=lambda each: (each.stops_job, each.rank("time")), default=None)


def _grants(scheduler: Scheduler, request: Request, segment: int | None) -> list[Ints]:
    """The hosts in the order of their ranks: by name under Slurm, and by label under Kueue."""
    tree, hosts = request.tree, request.needed
    if scheduler.kind == "slurm-tree":
        return [np.sort(slurm_tree.choose(tree, hosts, is_old)) for is_old in (False, True)]
    if scheduler.kind == "kueue":
        places = kueue.choose(tree, hosts, segment or 1)
        return [] if places is None else [places]
    places = slurm_block.grant(request, segment or hosts, scheduler.block_sizes)
    return [] if places is None else [np.sort(places)]
