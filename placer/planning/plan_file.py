"""plan.json: a plan with everything that it was made from. docs/formats.md explains it."""

import base64
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Base64Bytes, Field

from placer import __version__
from placer.errors import InputError, located, some
from placer.fabric.availability import HostSource, free_lines, keep, restrict
from placer.fabric.damage import Damage
from placer.fabric.description import Description
from placer.fabric.graph import Fabric, compile_fabric
from placer.fabric.importers.host_file import read_host_line
from placer.fabric.placement import Placement
from placer.files.atomic import write_files
from placer.files.documents import (
    Schema,
    looks_like_json,
    parse_document,
    validate,
    without_version,
)
from placer.files.text import PathLike, exists, read_text
from placer.launch.files import FILE_NAMES, launch_files
from placer.launch.reading import find_hosts
from placer.launch.settings import Launch
from placer.limits import MAX_FILE_BYTES
from placer.planning.results import Choices, Plan, Repair, SolverReport
from placer.score.background import Background, Neighbour, neighbours_of, with_neighbours
from placer.score.faults import Failure
from placer.score.records import Score
from placer.tracing.saved import SavedTrace, dump_trace
from placer.tracing.trace import Trace, build_workload
from placer.workload.model import Model
from placer.workload.parallelism import Parallelism
from placer.workload.settings import Settings
from placer.workload.table import as_frame, parse_traffic
from placer.workload.workload import Workload

FORMAT = "placer-plan"
VERSION = 1
NAME = "plan.json"


class _Workload(Schema):
    name: str
    assumptions: tuple[str, ...]
    model: Model | None = None
    settings: Settings | None = None
    traffic_parquet: Base64Bytes | None = None
    trace: SavedTrace | None = None


class _Slot(Schema):
    host: str
    gpus: tuple[int, ...]


class _Neighbour(Schema):
    name: str
    seconds: Annotated[float, Field(ge=0)]
    spares: tuple[str, ...]
    placement: tuple[_Slot, ...]
    workload: _Workload


class _Fabric(Schema):
    description: Description
    available: tuple[str, ...]
    assumptions: tuple[str, ...]
    ruled_out: tuple[tuple[str, int], ...]
    listed: tuple[tuple[int, ...], int] | None
    neighbours: tuple[_Neighbour, ...] = ()


class _File(Schema):
    written_by: str
    files: tuple[str, ...]
    parallelism: dict[str, int | str | None]
    score: Score
    baselines: dict[str, Score]
    violations: tuple[str, ...]
    assumptions: tuple[str, ...]
    coverage: dict[str, Any] | None = None
    damage: Damage | None = None
    background: Background | None = None
    worst_failures: tuple[Failure, ...] | None = None
    solver: SolverReport
    choices: Choices
    fewest_bytes: Score | None
    launch: Launch
    spares: tuple[str, ...]
    repair: Repair | None
    failed: tuple[str, ...]
    placement: tuple[_Slot, ...]
    baseline_placements: dict[str, tuple[_Slot, ...]] = Field(default_factory=dict)
    workload: _Workload
    fabric: _Fabric


def save_plan(plan: Plan, folder: Path) -> list[Path]:
    files = launch_files(plan.launchable(folder))
    earlier = check_folder(folder)
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"placer {__version__}",
        "files": list(files),
        **plan.to_dict(),
        "launch": plan.launch.model_dump(mode="json"),
        "placement": _dump_slots(plan.placement.slots),
        "baseline_placements": {
            name: _dump_slots(placement.slots)
            for name, placement in plan.baseline_placements.items()
            if name == plan.rival
        },
        "workload": _dump_workload(plan.workload),
        "fabric": _dump_fabric(plan.placement.fabric),
    }
    # A line per key keeps the head of a large file readable.
    body = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
    files = {NAME: f"{{\n{body}\n}}\n", **files}
    write_files(folder, {name: text.encode() for name, text in files.items()})
    # A file of the earlier plan that stayed behind would launch the wrong placement.
    for name in set(earlier) - files.keys():
        (folder / name).unlink(missing_ok=True)
    return [folder / name for name in files]


def check_folder(folder: Path) -> list[str]:
    """An earlier plan's files. Refuses if another file has a name that a plan may write."""
    if exists(folder) and not os.path.isdir(folder):
        raise InputError(f"{folder} is a file; give a folder as --out.")
    present = [name for name in (NAME, *FILE_NAMES) if exists(folder / name)]
    ours = _written_before(folder) if present else []
    if foreign := [name for name in present if name not in ours]:
        raise InputError(
            f"{folder / foreign[0]} is not part of an earlier plan, and would be overwritten; "
            "move it, or choose another --out."
        )
    return present


def _written_before(folder: Path) -> list[str]:
    try:
        document = parse_document(read_text(folder / NAME, MAX_FILE_BYTES), NAME)
        return [NAME, *document["files"]] if document["format"] == FORMAT else []
    except (InputError, KeyError, TypeError):
        return []


def _dump_slots(slots: Iterable[tuple[str, tuple[int, ...]]]) -> list[dict[str, Any]]:
    return [{"host": host, "gpus": gpus} for host, gpus in slots]


def _dump_workload(workload: Workload) -> dict[str, Any]:
    common = {"name": workload.name, "assumptions": workload.assumptions}
    if isinstance(workload.source, Trace):
        return common | {"trace": dump_trace(workload.source)}
    if not (job := workload.job):
        parquet = as_frame(workload.traffic()).to_parquet(index=False, compression="zstd")
        return common | {"traffic_parquet": base64.b64encode(parquet).decode()}
    known = asdict(job.parallelism) | vars(job) | {"gpus": workload.ranks}
    settings = {name: known[name] for name in Settings.model_fields}
    return common | {"model": job.model.model_dump(mode="json"), "settings": settings}


def _dump_fabric(fabric: Fabric) -> dict[str, Any]:
    description = fabric.description.model_dump(mode="json", exclude_defaults=True)
    # Spelt out, so that the file means the same if a default changes.
    for part in ("host", "network"):
        description[part] = getattr(fabric.description, part).model_dump(mode="json")
    return {
        "description": description,
        "available": free_lines(fabric),
        "assumptions": fabric.assumptions,
        "ruled_out": fabric.ruled_out,
        "listed": fabric.listed,
        "neighbours": [
            {
                "name": job.name,
                "seconds": job.seconds,
                "spares": job.spares,
                "placement": _dump_slots(job.slots),
                "workload": _dump_workload(job.workload),
            }
            for job in neighbours_of(fabric)
        ],
    }


def load_plan(path: PathLike) -> Plan:
    """A saved plan, from its plan.json or the folder that holds it."""
    path = Path(path) / NAME if os.path.isdir(path) else Path(path)
    return parse_plan(read_text(path, MAX_FILE_BYTES), path)


def parse_plan(text: str, path: PathLike) -> Plan:
    document = parse_document(text, path) if looks_like_json(text) else {}
    if "format" not in document:
        raise InputError(f"{path} is not a plan; give the {NAME} that `placer plan` wrote.")
    saved = validate(_File, without_version(document, FORMAT, VERSION, path), path)
    with located(path):
        workload = _load_workload(saved.workload)
        placement = _load_placement(saved.placement, _load_fabric(saved.fabric), workload.ranks)
        others = {
            name: _load_placement(slots, placement.fabric, workload.ranks)
            for name, slots in saved.baseline_placements.items()
        }
    return Plan(
        workload=workload,
        placement=placement,
        score=saved.score,
        baselines=saved.baselines,
        baseline_placements=others,
        violations=saved.violations,
        assumptions=saved.assumptions,
        solver=saved.solver,
        choices=saved.choices,
        fewest_bytes=saved.fewest_bytes,
        launch=saved.launch,
        spares=saved.spares,
        repair=saved.repair,
        failed=saved.failed,
        worst_failures=saved.worst_failures,
    )


def _load_workload(saved: _Workload) -> Workload:
    if saved.trace:
        rebuilt = build_workload(saved.name, saved.trace.summary, saved.trace.overrides)
        return replace(rebuilt, assumptions=saved.assumptions)
    if saved.traffic_parquet:
        table = parse_traffic(saved.traffic_parquet, "its traffic table", None)
        return Workload(saved.name, table.source, saved.assumptions)
    if not (saved.model and saved.settings):
        raise InputError("the workload has neither a model nor traffic; plan again.")
    given = {axis: getattr(saved.settings, axis) or 1 for axis in asdict(Parallelism())}
    job = saved.settings.job(saved.model, Parallelism(**given))  # type: ignore[arg-type]
    return Workload(saved.name, job, saved.assumptions)


def _load_fabric(saved: _Fabric) -> Fabric:
    lines = [found for line in saved.available for found in read_host_line(line, "available")]
    fabric = keep(compile_fabric(saved.description), lines, {})
    fabric = with_neighbours(fabric, [_load_neighbour(job, fabric) for job in saved.neighbours])
    return replace(
        fabric, assumptions=saved.assumptions, ruled_out=saved.ruled_out, listed=saved.listed
    )


def _load_neighbour(saved: _Neighbour, fabric: Fabric) -> Neighbour:
    workload = _load_workload(saved.workload)
    slots = _load_placement(saved.placement, fabric, workload.ranks).slots
    return Neighbour(saved.name, workload, tuple(slots), saved.spares, saved.seconds)


def fabric_now(
    plan: Plan, available: HostSource | None, exclude: HostSource | None, partition: str | None
) -> Fabric:
    """A plan's fabric with other hosts free. With no `available`, those that were free then."""
    fabric = plan.placement.fabric
    if available is not None:
        works = fabric.nic_up.any(axis=1) & ~np.isin(fabric.hosts, plan.failed)
        free = np.repeat(works[:, None], fabric.gpus_per_host, axis=1)
        partition = partition or plan.launch.partition
        notes = (*fabric.description.assumptions, "Hosts and routing are as in the earlier plan.")
        if plan.failed:
            notes += (f"Hosts that failed earlier stay out: {some(plan.failed)}.",)
        fabric = replace(fabric, free=free, ruled_out=(), assumptions=notes)
    return with_neighbours(restrict(fabric, available, exclude, partition))


def _load_placement(slots: tuple[_Slot, ...], fabric: Fabric, ranks: int) -> Placement:
    gpus = [gpu for slot in slots for gpu in slot.gpus]
    if len(gpus) != ranks or not 0 <= min(gpus) <= max(gpus) < fabric.gpus_per_host:
        raise InputError(
            f"the placement must give each of {ranks:,} ranks a GPU from 0 to "
            f"{fabric.gpus_per_host - 1}; plan again."
        )
    hosts = find_hosts(fabric, [slot.host for slot in slots], "the placement")
    return Placement(fabric, np.repeat(hosts, [len(slot.gpus) for slot in slots]), np.array(gpus))
