"""Waiting jobs, in lanes. If one of a lane's jobs does not fit some GPUs, neither do the rest."""

import bisect
from collections.abc import Callable

from placer.replay.histories.history import Submission
from placer.replay.simulation.records import Task


class Lane:
    """Waiting jobs of one shape and quota, sorted both by turn and by length."""

    def __init__(self, seconds: Callable[[Task], float]) -> None:
        self._by_turn: list[Task] = []
        self._by_length: list[Task] = []
        self._orders: list[tuple[list[Task], Callable[[Task], tuple[float, ...]]]] = [
            (self._by_turn, lambda task: task.turn),
            (self._by_length, lambda task: (seconds(task), *task.turn)),
        ]

    def __len__(self) -> int:
        return len(self._by_turn)

    @property
    def first(self) -> Task:
        return self._by_turn[0]

    @property
    def shortest(self) -> Task:
        return self._by_length[0]

    def add(self, task: Task) -> None:
        for tasks, key in self._orders:
            bisect.insort(tasks, task, key=key)

    def remove(self, task: Task) -> None:
        for tasks, key in self._orders:
            del tasks[bisect.bisect_left(tasks, key(task), key=key)]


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
