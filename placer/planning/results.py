"""What planning and evaluating return."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from placer.fabric.damage import Damage, damage_of
from placer.fabric.placement import Placement
from placer.files.documents import Schema
from placer.files.text import PathLike
from placer.launch.settings import Launch, Launchable
from placer.limits import MAX_SAMPLES
from placer.score.background import Background, background_of
from placer.score.faults import Failure
from placer.score.paths import find_paths
from placer.score.records import Score, rounded_seconds
from placer.solve.judge import Objective
from placer.solve.slots import Rules
from placer.tracing.trace import Trace
from placer.workload.workload import Workload


class Stage(Schema):
    """The fewest tier bytes known when a stage of the search ended."""

    name: str
    tier_bytes: int
    seconds: float


class SolverReport(Schema):
    """The fewest tier bytes found, and how far that can be from the fewest possible."""

    status: Literal["optimal", "feasible"]
    objective: int
    bound: int
    gap: float
    seconds: float
    ended_by: Literal["effort", "time-limit", "interrupt"]
    stages: tuple[Stage, ...]


class Sampling(Schema):
    seed: Annotated[int, Field(ge=0)]
    samples: Annotated[int, Field(ge=2, le=MAX_SAMPLES)] | None


class Choices(Sampling):
    """How the plan was asked for."""

    objective: Objective
    rules: Rules


class Replacement(Schema):
    """A slot that changed host."""

    old: str
    new: str
    first_rank: int
    ranks: int
    failed: bool


class Repair(Schema):
    replacements: tuple[Replacement, ...]
    healthy_ranks_moved: int


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A placement, what the network does to it, and the hard rules it breaks."""

    workload: Workload
    placement: Placement
    score: Score
    baselines: dict[str, Score]
    violations: tuple[str, ...]
    assumptions: tuple[str, ...]
    worst_failures: tuple[Failure, ...] | None = field(default=None, kw_only=True)
    # Where the baselines put the ranks. A plan from a file knows only its rival's.
    baseline_placements: dict[str, Placement] = field(default_factory=dict, kw_only=True)

    @property
    def damage(self) -> Damage | None:
        return damage_of(self.placement.fabric)

    @property
    def background(self) -> Background | None:
        return background_of(self.placement.fabric)

    @property
    def stops_job(self) -> bool:
        """Whether some traffic has no route."""
        return bool(self.violations) and find_paths(self.workload, self.placement).stops_job

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        source, worst = self.workload.source, self.worst_failures
        damage, background = self.damage, self.background
        return {
            "parallelism": self.workload.degrees(),
            "score": self.score.model_dump(mode="json"),
            "baselines": {k: score.model_dump(mode="json") for k, score in self.baselines.items()},
            "violations": list(self.violations),
            "assumptions": list(self.assumptions),
            "coverage": source.coverage() if isinstance(source, Trace) else None,
            "damage": damage and damage.model_dump(mode="json"),
            "background": background and background.model_dump(mode="json"),
            "worst_failures": None if worst is None else [x.model_dump(mode="json") for x in worst],
        }


@dataclass(frozen=True, eq=False)
class Plan(Evaluation):
    """placer's answer. Its `violations` are those that a flag allowed."""

    solver: SolverReport
    choices: Choices
    # The score of the placement with fewest tier bytes, if a faster one was chosen instead.
    fewest_bytes: Score | None
    launch: Launch
    spares: tuple[str, ...]
    repair: Repair | None = None
    # Hosts that a repair replaced. Later repairs and plans from this one keep off them.
    failed: tuple[str, ...] = ()

    @property
    def rival(self) -> str | None:
        """The baseline to beat: the best on the plan's objective, or the plan before a repair."""
        if self.repair and "before" in self.baselines:
            return "before"

        def merit(name: str) -> tuple[float, int]:
            score = self.baselines[name]
            return rounded_seconds(score) * (self.choices.objective == "time"), score.tier_bytes

        return min(self.baselines, key=merit, default=None)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return super().to_dict() | {
            "solver": self.solver.model_dump(mode="json"),
            "spares": list(self.spares),
            "failed": list(self.failed),
            "repair": self.repair and self.repair.model_dump(mode="json"),
            "choices": self.choices.model_dump(mode="json"),
            "fewest_bytes": self.fewest_bytes and self.fewest_bytes.model_dump(mode="json"),
        }

    def launchable(self, folder: Path) -> Launchable:
        return Launchable(self.workload, self.placement, self.launch, self.spares, folder.resolve())

    def save(self, folder: PathLike = "placement") -> list[Path]:
        """Write plan.json and the launchers' files, all or none, and return their paths."""
        from placer.planning.plan_file import save_plan

        return save_plan(self, Path(folder))
