"""Turns the shared flags into a workload and a fabric."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from typing import Any

from placer.errors import InputError
from placer.fabric.graph import Fabric
from placer.fabric.load import DEFAULT_GPUS, load_fabric
from placer.files.documents import validate
from placer.planning.surroundings import Plans, big_enough_for_all, read_plans, surrounded
from placer.solve.sizing import count_gpus, load_workload
from placer.solve.slots import Rules
from placer.tracing.overrides import Overrides
from placer.workload.settings import Settings
from placer.workload.table import load_traffic
from placer.workload.workload import Workload

from .flags import ClusterFlags, WorkloadFlags, flag_name
from .output import report_reading

_FLAGS_OF = {
    "model": Settings.model_fields.keys(),
    "trace": {*Overrides.model_fields, "scheduler"},
    "traffic": {"gpus"},
}


def load(
    job: WorkloadFlags,
    source: str | None,
    cluster: ClusterFlags,
    spares: int = 0,
    background: Plans | None = None,
    **rules: int | None,
) -> tuple[Workload, Fabric]:
    """Each needs the other: degrees depend on the hosts, and a preset's size on the job."""

    def fabric_for(gpus: int) -> Fabric:
        # A part that has failed may exist only at the final size.
        return load_fabric(source, gpus=gpus, **asdict(replace(cluster, fail=None)))

    sources = [name for name in _FLAGS_OF if getattr(job, name) is not None]
    if len(sources) != 1:
        raise InputError(
            "Give one workload: --model NAME with --gpus N, --trace PATH, or --traffic FILE."
        )
    refuse_other_flags(job, sources)
    if job.model is not None:
        gpus, fabric = _size(job, fabric_for, spares)
        settings = flags_of(replace(job, gpus=gpus), "model")
        workload = load_workload(job.model, fabric=fabric, **settings)
    else:
        workload = load_traffic(job.traffic, job.gpus) if job.traffic is not None else _trace(job)
        fabric = fabric_for(workload.ranks)
    others, checked = read_plans(background), validate(Rules, rules, None)
    spares = spares if cluster.available is None else 0
    fabric = big_enough_for_all(fabric, workload, checked, fabric_for, spares, others)
    return workload, surrounded(fabric, cluster.fail, others)


def _size(
    job: WorkloadFlags, fabric_for: Callable[[int], Fabric], spares: int
) -> tuple[int, Fabric]:
    """Inside an allocation, a job with no size takes all the hosts but its spares."""
    sizes = job.gpus, job.tp, job.pp, job.dp, job.cp
    if job.gpus is not None or None not in (job.tp, job.pp, job.dp):
        return (gpus := count_gpus(*sizes)), fabric_for(gpus)
    fabric = fabric_for(DEFAULT_GPUS)
    return max(count_gpus(*sizes, fabric) - spares * fabric.gpus_per_host, 1), fabric


def _trace(job: WorkloadFlags) -> Workload:
    from placer.tracing.load import load_trace

    return load_trace(job.trace or (), progress=report_reading, **flags_of(job, "trace"))


def flags_of(job: WorkloadFlags, source: str) -> dict[str, Any]:
    return {k: v for k, v in asdict(job).items() if k in _FLAGS_OF[source] and v is not None}


def refuse_other_flags(job: WorkloadFlags, sources: Iterable[str]) -> None:
    allowed = {name for source in sources for name in (source, *_FLAGS_OF[source])}
    for name, value in asdict(job).items():
        if value is not None and name not in allowed:
            owner = "model" if name in _FLAGS_OF["model"] else "trace"
            raise InputError(
                f"{flag_name(name)} describes a {owner}; leave it out when you give "
                f"--{' and --'.join(sources)}."
            )
