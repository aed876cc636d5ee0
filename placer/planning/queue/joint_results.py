"""What planning several jobs returns, and how it is saved."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from placer.fabric.graph import Fabric
from placer.files.text import PathLike
from placer.planning.plan import Plan
from placer.planning.queue.queue_folder import save_queue
from placer.score.records import Score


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

    def __repr__(self) -> str:
        return f"<JointPlan {len(self.plans)} placed, {len(self.waiting)} waiting>"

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
        return save_queue(self, Path(folder), force)
