"""plan.json: a plan with everything that it was made from. docs/formats.md explains it."""

import json
import os
from pathlib import Path
from typing import Any

from pydantic import Field

from placer import __version__
from placer.errors import InputError, located
from placer.fabric.damage import Damage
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
from placer.launch.settings import Launch
from placer.limits import MAX_FILE_BYTES
from placer.planning.results import Choices, Plan, Repair, SolverReport
from placer.planning.saved_parts import (
    SavedFabric,
    SavedSlot,
    SavedWorkload,
    dump_fabric,
    dump_slots,
    dump_workload,
    restore_fabric,
    restore_placement,
    restore_workload,
)
from placer.score.background import Background
from placer.score.faults import Failure
from placer.score.records import Score

FORMAT = "placer-plan"
VERSION = 1
NAME = "plan.json"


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
    placement: tuple[SavedSlot, ...]
    baseline_placements: dict[str, tuple[SavedSlot, ...]] = Field(default_factory=dict)
    workload: SavedWorkload
    fabric: SavedFabric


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
        "placement": dump_slots(plan.placement.slots),
        "baseline_placements": {
            name: dump_slots(placement.slots)
            for name, placement in plan.baseline_placements.items()
            if name == plan.rival
        },
        "workload": dump_workload(plan.workload),
        "fabric": dump_fabric(plan.placement.fabric),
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


def plan_path(path: PathLike) -> Path:
    """A folder stands for the plan.json in it."""
    return Path(path) / NAME if os.path.isdir(path) else Path(path)


def load_plan(path: PathLike) -> Plan:
    """A saved plan, from its plan.json or the folder that holds it."""
    path = plan_path(path)
    return parse_plan(read_text(path, MAX_FILE_BYTES), path)


def parse_plan(text: str, path: PathLike) -> Plan:
    document = parse_document(text, path) if looks_like_json(text) else {}
    if "format" not in document:
        raise InputError(f"{path} is not a plan; give the {NAME} that `placer plan` wrote.")
    saved = validate(_File, without_version(document, FORMAT, VERSION, path), path)
    with located(path):
        workload = restore_workload(saved.workload)
        placement = restore_placement(saved.placement, restore_fabric(saved.fabric), workload.ranks)
        others = {
            name: restore_placement(slots, placement.fabric, workload.ranks)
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
