"""A job's state during a replay, and the accounting of its time on GPUs."""

import math
from dataclasses import dataclass

from placer.fabric.placement import Placement
from placer.replay.histories.history import Submission
from placer.replay.simulation.records import FULL_SPEED, JobOutcome, JobSpeed


@dataclass(eq=False)
class Task:
    """A job from its submission to its end. Work is in seconds at full speed."""

    job: Submission
    outcome: JobOutcome
    level: int  # its priority's rank among the jobs'; best-effort jobs are below all others
    turn: tuple[int, int]  # the lowest goes first
    quota: int
    is_best_effort: bool
    done: float = 0
    saved: float = 0
    setbacks: int = 0  # failures since it last saved any work
    waiting_since: float | None = None
    promise: Placement | None = None  # where it starts once those GPUs are vacated

    @property
    def work_left(self) -> float:
        return max(0, self.job.duration - self.done)

    def save(self, work: float) -> None:
        if work > self.saved:
            self.saved, self.setbacks = work, 0

    def roll_back(self, interval: float) -> None:
        """Lose the work since the last checkpoint."""
        self.save(self.saved + (self.done - self.saved) // interval * interval)
        self.outcome.redone_seconds += self.done - self.saved
        self.done = self.saved
        self.setbacks += 1


@dataclass(eq=False)
class JobRun:
    """One stay of a job on one set of GPUs: it restores, works, and may then save."""

    task: Task
    placement: Placement
    counted_to: float
    works_from: float
    speed: JobSpeed = FULL_SPEED
    is_leaving: bool = False
    due: float = math.inf  # when it completes, or has saved

    def advance(self, now: float) -> None:
        """Account for the time since the last call, during which the speed was constant."""
        outcome, speed = self.task.outcome, self.speed
        elapsed = now - self.counted_to
        working = 0 if self.is_leaving else max(0, now - max(self.counted_to, self.works_from))
        work = working * speed.current
        if_alone = work / speed.alone if speed.alone else working
        outcome.checkpoint_seconds += elapsed - working
        outcome.placement_seconds += if_alone - work
        outcome.contention_seconds += working - if_alone if speed.current != speed.alone else 0
        outcome.cross_spine_bytes += work * speed.cross_spine_bytes
        self.task.done += work
        self.counted_to = now

    def completion(self) -> float:
        if self.speed.current <= 0:
            return math.inf
        return max(self.counted_to, self.works_from) + self.task.work_left / self.speed.current
