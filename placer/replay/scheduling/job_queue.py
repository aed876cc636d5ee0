"""Waiting jobs, in lanes. If one of a lane's jobs does not fit some GPUs, neither do the rest."""

import bisect
from collections.abc import Callable

from placer.replay.histories.history import Submission
from placer.replay.simulation.records import Task


class Lane:
    """Waiting jobs of one shape and quota, sorted both by turn and by length."""

    def __init__(self, seconds: Callable[[Task], float]) -> None:
        self._seconds = seconds
        # No two turns are equal, so the tasks themselves are never compared.
        self._by_turn: list[tuple[tuple[int, int], Task]] = []
        self._by_length: list[tuple[float, tuple[int, int], Task]] = []

    def __len__(self) -> int:
        return len(self._by_turn)

    @property
    def first(self) -> Task:
        return self._by_turn[0][-1]

    @property
    def shortest(self) -> Task:
        return self._by_length[0][-1]

    def add(self, task: Task) -> None:
        bisect.insort(self._by_turn, (task.turn, task))
        bisect.insort(self._by_length, (self._seconds(task), task.turn, task))

    def remove(self, task: Task) -> None:
        del self._by_turn[bisect.bisect_left(self._by_turn, (task.turn,))]
        del self._by_length[bisect.bisect_left(self._by_length, (self._seconds(task), task.turn))]


class JobQueue:
    """The waiting jobs. `seconds` gives a job's length, which must not change while it waits."""

    def __init__(
        self, shape: Callable[[Submission], object], seconds: Callable[[Task], float]
    ) -> None:
        self._shape, self._seconds = shape, seconds
        self.lanes: dict[object, Lane] = {}

    def add(self, task: Task) -> None:
        if (key := self._key(task)) not in self.lanes:
            self.lanes[key] = Lane(self._seconds)
        self.lanes[key].add(task)

    def remove(self, task: Task) -> None:
        lane = self.lanes[key := self._key(task)]
        lane.remove(task)
        if not lane:
            del self.lanes[key]

    def _key(self, task: Task) -> object:
        return self._shape(task.job), task.job.gpus, task.quota, task.is_best_effort
