"""What planning several jobs returns, and how it is saved."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from placer.fabric.graph import Fabric
from placer.files.text import PathLike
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

    def save(self, folder: PathLike = "placement", *, force: bool = False) -> dict[str, list[Path]]:
        """Write a subfolder for each plan, all or none, and return each job's files."""
        from placer.planning.queue.queue_folder import save_queue

        return save_queue(self, Path(folder), force)


def folder_names(names: Iterable[str]) -> dict[str, str]:
    """A plain folder name for each job, distinct even where letter case is ignored."""
    folders: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^\w.-]+", "-", name)[:_LONGEST_FOLDER].strip(".-") or "job"
        taken = {folder.casefold() for folder in folders.values()}
        choices = (stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2)))
        folders[name] = next(choice for choice in choices if choice.casefold() not in taken)
    return folders
