"""Checks and scores each candidate placement, and remembers the best."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from placer.fabric.placement import Placement
from placer.score.paths import Paths, find_paths
from placer.score.records import Score, rounded_seconds
from placer.score.scorer import score_paths
from placer.solve.fitting import breaches
from placer.solve.slots import Rules
from placer.solve.trouble import strained_bytes
from placer.workload.workload import Workload

Objective = Literal["time", "bytes"]

# Doubling the tier bytes must gain this share of the time.
_WORTH_OF_BYTES = 2e-3


@dataclass(frozen=True, eq=False)
class Candidate:
    origin: str  # a baseline's name, or a stage of the search
    workload: Workload
    placement: Placement
    seed: int
    samples: int | None
    is_valid: bool
    tier_bytes: int
    network_bytes: int
    strained_bytes: int = 0

    @functools.cached_property
    def score(self) -> Score:
        paths = find_paths(self.workload, self.placement)
        return score_paths(self.workload, paths, self.seed, self.samples)

    @functools.cached_property
    def groups_broken(self) -> int:
        """Leaf groups that were wholly free and that this placement uses."""
        fabric = self.placement.fabric
        is_whole = np.bincount(fabric.host_groups[0], ~fabric.free.all(axis=1)) == 0
        return int(is_whole[np.unique(fabric.host_groups[0][self.placement.host])].sum())

    def rank(self, objective: Objective) -> tuple[float, ...]:
        """Lower is better."""
        by_bytes = self.tier_bytes, self.network_bytes, self.strained_bytes, self.groups_broken
        return by_bytes if objective == "bytes" else (rounded_seconds(self.score), *by_bytes)


@dataclass(frozen=True)
class Leaders:
    chosen: Candidate
    fewest_bytes: Candidate
    ceiling: float = math.inf  # the fastest baseline's seconds

    @property
    def passed_over(self) -> Score | None:
        """The score with fewest bytes, if a faster placement was chosen instead."""
        is_fewer = self.fewest_bytes.tier_bytes < self.chosen.tier_bytes
        return self.fewest_bytes.score if is_fewer else None


@dataclass(frozen=True)
class Judge:
    workload: Workload
    rules: Rules
    objective: Objective
    seed: int
    samples: int | None

    def examine(self, origin: str, placement: Placement) -> Candidate:
        paths: Paths = find_paths(self.workload, placement)
        return Candidate(
            origin=origin,
            workload=self.workload,
            placement=placement,
            seed=self.seed,
            samples=self.samples,
            is_valid=not breaches(paths, self.rules),
            tier_bytes=round(paths.tier_bytes),
            network_bytes=round(paths.traffic.bytes[paths.on_network].sum()),
            strained_bytes=strained_bytes(paths),
        )

    def better(self, leaders: Leaders, challenger: Candidate, is_baseline: bool = False) -> Leaders:
        """The earlier candidate wins a tie. Nothing slower than a baseline is ever chosen."""
        if not challenger.is_valid:
            return leaders
        pair = leaders.chosen, challenger
        chosen, ceiling = min(pair, key=lambda each: each.rank(self.objective)), leaders.ceiling
        if self.objective == "time" and is_baseline:
            ceiling = min(ceiling, chosen.rank("time")[0])
        elif self.objective == "time":
            leaner = min(pair, key=lambda each: each.tier_bytes)
            if leaner.rank("time")[0] <= ceiling and not _is_worth_its_bytes(chosen, leaner):
                chosen = leaner
        fewest = min(leaders.fewest_bytes, challenger, key=lambda each: each.rank("bytes"))
        return Leaders(chosen, fewest, ceiling)


class Tried:
    """Examines each placement once, however often it is offered."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._candidates: dict[bytes, Candidate] = {}

    def examine(self, origin: str, placement: Placement) -> Candidate:
        if (key := placement.host.tobytes() + placement.gpu.tobytes()) not in self._candidates:
            self._candidates[key] = self._judge.examine(origin, placement)
        return self._candidates[key]

    def __iter__(self) -> Iterator[Candidate]:
        return iter(self._candidates.values())


def _is_worth_its_bytes(faster: Candidate, leaner: Candidate) -> bool:
    """Among many tries one will look faster by luck, and a tiny gain is not worth traffic."""
    if faster.tier_bytes == leaner.tier_bytes:
        return True
    extra = min(faster.tier_bytes / max(leaner.tier_bytes, 1) - 1, 10)
    errors = (each.score.ecmp.comm_seconds_error for each in (faster, leaner))
    needed = max(*errors, _WORTH_OF_BYTES * extra * faster.score.seconds)
    return leaner.score.seconds - faster.score.seconds > needed
