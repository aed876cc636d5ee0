"""The stages for traffic with no grid, and how much work each gets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from placer.arrays import Ints
from placer.solve.control import SearchControl
from placer.solve.irregular.multisection import host_choices, multisection, regrouped
from placer.solve.irregular.packing import repacked
from placer.solve.irregular.splitting import Splitter
from placer.solve.problem.partition import PartitionProblem
from placer.solve.search.anneal import anneal

# Below this size the first layout has time for some regrouping too.
_FEW_UNITS = 1024
# Annealing looks at about this many edges for each unit, in a hot run and then in a cool one.
_SWAP_RUNS = (0.7, 15_000), (0.25, 3000)
_STEP_WORK = 4, 12  # dense graphs get more than their share, since they need as many moves
_MOST_SWAP_WORK = 120_000_000


@dataclass(frozen=True, eq=False)
class IrregularStages:
    """Each stage returns an assignment. Only `swapped` needs Numba."""

    problem: PartitionProblem
    control: SearchControl

    @cached_property
    def _host_choices(self) -> list[Ints]:
        return host_choices(self.problem)

    def _splitter(self, tries: int, regroupings: float, round_number: int) -> Splitter:
        random = np.random.default_rng([self.control.seed, round_number, tries])
        return Splitter(tries, regroupings, random, self.control)

    def _or_repacked(self, assignment: Ints) -> Ints:
        packed = repacked(self.problem, assignment, self.control)
        return min(assignment, packed, key=self.problem.cost)

    def first_layout(self) -> Ints:
        upper, lowest = self._splitter(4, 0, 0), self._splitter(2, 0, 0)
        found = self._or_repacked(multisection(self.problem, self._host_choices[0], upper, lowest))
        if self.problem.size <= _FEW_UNITS:
            return regrouped(self.problem, found, self._splitter(1, 2, 0))
        return found

    def fresh_layout(self, round_number: int) -> Ints:
        """Split the job again with more care. Later rounds go through the choices of hosts."""
        room = self._host_choices[round_number % len(self._host_choices)]
        upper, lowest = self._splitter(12, 6, round_number), self._splitter(3, 0, round_number)
        found = self._or_repacked(multisection(self.problem, room, upper, lowest))
        return self.regrouped(found, round_number)

    def regrouped(self, start: Ints, round_number: int) -> Ints:
        return regrouped(self.problem, start, self._splitter(1, 2, round_number + 1))

    def swapped(self, start: Ints, round_number: int) -> Ints:
        problem, random = self.problem, np.random.default_rng([self.control.seed, round_number])
        # Moves go towards neighbours, so a hub is looked at more often than other units.
        degree = np.bincount(np.concatenate([problem.a, problem.b]), minlength=1)
        step_work = int(degree @ degree) / max(int(degree.sum()), 1)
        counted = min(max(step_work, _STEP_WORK[0]), _STEP_WORK[1])
        for heat, work in _SWAP_RUNS:
            steps = int(min(work * problem.size / counted, _MOST_SWAP_WORK / max(step_work, 4)))
            steps *= min(1 + round_number, 8)
            start = anneal(problem, start, steps, heat, random, self.control)
        return start
