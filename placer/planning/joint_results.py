"""What planning several jobs returns, and how it is saved."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from placer.errors import InputError
from placer.fabric.graph import Fabric
from placer.files.atomic import signals_held, write_files
from placer.files.text import PathLike
from placer.planning.plan_file import NAME, PREVIOUS, check_folder
from placer.planning.results import Plan
from placer.score.records import Score

_LONGEST_FOLDER = 60


class Waiting(NamedTuple):
    name: str
    gpus: int
    priority: int
    reason: str


@dataclass(frozen=True, eq=False)
class JointPlan:
    """Plans that share no GPU, by job name, each scored beside all the others."""

    fabric: Fabric
    plans: dict[str, Plan]  # highest priority first
    waiting: tuple[Waiting, ...]  # lowest priority first
    one_by_one: dict[str, Score]  # of the jobs that fit when each is placed in its turn
    folders: dict[str, str]
    assumptions: tuple[str, ...]
    interrupted: bool = False

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        before = {name: score.model_dump(mode="json") for name, score in self.one_by_one.items()}
        return {
            "jobs": [
                {"name": name, "folder": self.folders[name], "one_by_one": before.get(name)}
                | plan.to_dict()
                for name, plan in self.plans.items()
            ],
            "waiting": [job._asdict() for job in self.waiting],
            "assumptions": list(self.assumptions),
            "interrupted": self.interrupted,
        }

    def other_plans(self, folder: PathLike) -> list[str]:
        """Subfolders with plans of jobs that this queue does not list, which may book its GPUs."""
        found = {path.parent.name for path in Path(folder).glob("*/plan.json")}
        return sorted(found - set(self.folders.values()))

    def save(self, folder: PathLike = "placement") -> dict[str, list[Path]]:
        """Write a subfolder for each plan, all or none, and return each job's files."""
        places = {name: Path(folder) / own for name, own in self.folders.items()}
        earlier = {place: _contents(place) for place in places.values()}
        missing = [place for place in (*places.values(), Path(folder)) if not place.exists()]
        written: dict[str, list[Path]] = {}
        with signals_held():
            try:
                for name, plan in self.plans.items():
                    written[name] = plan.save(places[name])
                # A waiting job's earlier plan would launch it on GPUs that are now given away.
                for job in self.waiting:
                    _withdraw(places[job.name], earlier[places[job.name]])
            except BaseException:
                _remove(path for paths in written.values() for path in paths)
                _remove(
                    place / PREVIOUS
                    for place in (places[job.name] for job in self.waiting)
                    if NAME in earlier[place]
                )
                for name in (*written, *(job.name for job in self.waiting)):
                    if contents := earlier[places[name]]:
                        write_files(places[name], contents)
                for place in missing:
                    with contextlib.suppress(OSError):
                        place.rmdir()
                raise
        return written


def folder_names(names: Iterable[str]) -> dict[str, str]:
    """A plain folder name for each job, distinct even where letter case is ignored."""
    folders: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^\w.-]+", "-", name)[:_LONGEST_FOLDER].strip(".-") or "job"
        taken = {folder.casefold() for folder in folders.values()}
        choices = (stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2)))
        folders[name] = next(choice for choice in choices if choice.casefold() not in taken)
    return folders


def _contents(folder: Path) -> dict[str, bytes]:
    try:
        return {name: (folder / name).read_bytes() for name in check_folder(folder)}
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}; choose another --out.") from None


def _withdraw(folder: Path, contents: dict[str, bytes]) -> None:
    """Leave nothing of a folder's plan but its record."""
    if NAME in contents:
        write_files(folder, {PREVIOUS: contents[NAME]})
    _remove(folder / name for name in contents if name != PREVIOUS)


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"Cannot remove {path}: {error.strerror}; remove it.") from None
