"""The folder that holds a queue's plans, a subfolder each."""

import logging
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Protocol

from placer.errors import some
from placer.fabric.graph import Fabric
from placer.files.ledger import read_ledger
from placer.files.saving import Output, check, save
from placer.planning.plan import Plan
from placer.planning.saved.plan_file import (
    NAME,
    check_folder,
    plan_contents,
    plan_document,
    plan_output,
)

Gpus = set[tuple[str, int]]

_LONGEST_FOLDER = 60


class PlacedQueue(Protocol):
    """The plans of a queue, and the subfolder of each of its jobs, by job name."""

    @property
    def fabric(self) -> Fabric: ...

    @property
    def plans(self) -> dict[str, Plan]: ...

    @property
    def folders(self) -> dict[str, str]: ...


def check_queue_folder(folder: Path, jobs: Iterable[str], force: bool) -> None:
    check(Output("queue", folder, ()))
    for name in folder_names(jobs).values():
        check_folder(folder / name, force)


def save_queue(joint: PlacedQueue, folder: Path, force: bool) -> dict[str, list[Path]]:
    """Withdraws the earlier plans of jobs that wait or have left: their GPUs may be given away."""
    outputs = {name: plan_output(folder / joint.folders[name]) for name in joint.plans}
    placed = {joint.folders[name] for name in joint.plans}
    earlier, taken = _plans_in(folder, placed), _given_away(joint)
    queued = {*read_ledger(folder).jobs, *joint.folders.values()} & earlier.keys()
    stale = [
        name
        for name, gpus in earlier.items()
        if (name in queued and not _is_running(joint, name, gpus))
        # Nothing says whether a queue wrote a plan that has no ledger.
        or (gpus & taken and not read_ledger(folder / name).files)
    ]
    contents = {x: plan_contents(joint.plans[name], x.folder) for name, x in outputs.items()}
    contents |= {plan_output(folder / name): {} for name in stale}
    written = save(contents, force, queue=(folder, [*placed, *queued - {*stale}]))
    if stale:
        logging.getLogger("placer").warning(
            f"Withdrew the plans of jobs that wait or are no longer listed: {some(stale)}."
        )
    return {name: written[output] for name, output in outputs.items()}


def other_plans(joint: PlacedQueue, folder: Path) -> list[str]:
    """Subfolders with plans that no queue wrote, on GPUs that this one uses."""
    others, taken = _plans_in(folder, joint.folders.values()), _given_away(joint)
    return [name for name, gpus in others.items() if gpus & taken]


def _plans_in(folder: Path, skipped: Collection[str]) -> dict[str, Gpus]:
    found = {}
    for path in sorted(folder.glob(f"*/{NAME}")):
        if path.parent.name not in skipped and (document := plan_document(path)):
            try:
                gpus = {(x["host"], gpu) for x in document["placement"] for gpu in x["gpus"]}
            except (KeyError, TypeError):
                gpus = set()
            found[path.parent.name] = gpus
    return found


def _given_away(joint: PlacedQueue) -> Gpus:
    slots = (slot for plan in joint.plans.values() for slot in plan.placement.slots)
    return {(host, gpu) for host, gpus in slots for gpu in gpus}


def _is_running(joint: PlacedQueue, name: str, gpus: Gpus) -> bool:
    """A job that left the queue may have started, if none of its GPUs is free."""
    fabric, index = joint.fabric, joint.fabric.host_index
    return (
        name not in joint.folders.values()
        and bool(gpus)
        and all(
            host in index and not fabric.free[index[host], gpu:][:1].any() for host, gpu in gpus
        )
    )


def folder_names(names: Iterable[str]) -> dict[str, str]:
    """A plain folder name for each job, distinct even where letter case is ignored."""
    folders: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^\w.-]+", "-", name)[:_LONGEST_FOLDER].strip(".-") or "job"
        taken = {folder.casefold() for folder in folders.values()}
        choices = (stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2)))
        folders[name] = next(choice for choice in choices if choice.casefold() not in taken)
    return folders
