"""Runs the search's stages on one problem, in a fixed order and with fixed amounts of work."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import TypeVar

import numpy as np

from placer.arrays import Ints
from placer.solve.bounds.bound import Bound, lower_bound
from placer.solve.control import SearchControl
from placer.solve.irregular.stages import IrregularStages
from placer.solve.problem.grid import Grid, find_grid, is_chains, neighbours
from placer.solve.problem.partition import PartitionProblem
from placer.solve.search.anneal import anneal
from placer.solve.search.layout import Builder, CutEffort
from placer.solve.search.tidy import tidy

_Task = TypeVar("_Task")

# Costs within this share of each other are equal: they differ by the order of their sums.
TOLERANCE = 1e-11

_FILL = CutEffort(curves=8)
_CHOOSE = CutEffort(curves=4, chooses_hosts=True)
_CUT = CutEffort(curves=24, rounds=6)
_QUICK_CUT = CutEffort(curves=10, rounds=4)
_CP_SAT_CUT = _CUT._replace(cp_sat_arcs=1000, cp_sat_work=0.1)
# On larger problems CP-SAT's cut takes seconds and rarely gains, so it waits for a second round.
_MOST_UNITS_AT_FIRST = 4096
_WINDOW_UNITS = 20
_WINDOW_WORK = 0.03


class Search:
    """Each stage yields its name when it ends; `best` is then the best assignment so far."""

    def __init__(
        self,
        problem: PartitionProblem,
        control: SearchControl,
        threads: Executor,
        grid: Grid | None = None,
    ) -> None:
        self.problem, self.control, self.threads = problem, control, threads
        self.grid = grid or find_grid(problem)
        self._irregular = IrregularStages(problem, control)
        self.bound = Bound(0, [])
        self.proved_bound = 0.0  # the bound, or a proved optimum
        self._found: dict[bytes, tuple[float, float, Ints]] = {}

    @property
    def best(self) -> Ints:
        return self._cheapest(1)[0]

    @property
    def is_solved(self) -> bool:
        return self.problem.cost(self.best) <= self.proved_bound * (1 + TOLERANCE)

    def is_within(self, gap: float) -> bool:
        return self.proved_bound >= (1 - gap) * self.problem.cost(self.best)

    def _cheapest(self, count: int) -> list[Ints]:
        ranked = sorted(self._found.values(), key=lambda found: found[:2])
        return [assignment for _, _, assignment in ranked[:count]]

    def _keep(self, assignment: Ints) -> float:
        # Ten digits, so that equal costs tie and the lesser fragmentation decides.
        cost = float(f"{self.problem.cost(assignment):.10e}")
        if not self._found or cost <= min(found[0] for found in self._found.values()):
            assignment = tidy(self.problem, assignment)
        fragmentation = self.problem.bins.fragmentation_cost(assignment)
        self._found[assignment.tobytes()] = cost, fragmentation, assignment
        return cost

    def _run(self, work: Callable[[_Task], Ints], tasks: Iterable[_Task]) -> list[float]:
        return [self._keep(assignment) for assignment in self.threads.map(work, tasks)]

    def _builder(self, effort: CutEffort, round_number: int) -> Builder:
        inner, seed = self.bound.inner or None, self._seed(round_number)
        return Builder(self.problem, self.grid, inner, effort, self.control, self.threads, seed)

    def _seed(self, *parts: int) -> int:
        return int(np.random.SeedSequence([self.control.seed, *parts]).generate_state(1)[0])

    def fill(self) -> None:
        builder = self._builder(_FILL, 0)
        for split in builder.top_splits(4):
            self._keep(builder.complete(split))
        if self._needs_multisection:
            self._keep(self._irregular.first_layout())

    @property
    def _needs_multisection(self) -> bool:
        return self.grid.rows == 1 and not is_chains(self.problem) and not self.is_solved

    def _find_bound(self) -> None:
        if not self.bound.inner:
            self.bound = lower_bound(self.problem, self.grid, self.control)
            self.proved_bound = self.bound.value

    def fill_and_bound(self) -> Iterator[str]:
        """Find a first layout, the bound, and for small problems the optimum."""
        from placer.solve.exact.windows import is_small, solve_whole

        self.fill()
        yield "fill"
        self._find_bound()
        yield "bound"
        is_tiny = self.problem.size <= 12
        could_be_tidier = is_tiny and self.problem.bins.fragmentation_cost(self.best)
        if is_small(self.problem, self.best) and (could_be_tidier or not self.is_solved):
            work = 4 if is_tiny else 0.5
            answer = solve_whole(self.problem, self.best, work, self.control)
            self._keep(answer.assignment)
            if answer.is_optimal:
                self.proved_bound = self.problem.cost(answer.assignment)
            yield "cp-sat whole"

    def host_choice(self) -> Iterator[str]:
        """Let CP-SAT choose the groups of hosts. This is the last stage without Numba."""
        if self.grid.is_regular and not self.is_solved:
            builder = self._builder(_CHOOSE, 0)
            self._run(builder.complete, builder.top_splits(min(self._split_count() // 3, 2) + 1))
            yield "cp-sat hosts"

    def quick(self, round_number: int, splits: int = 2) -> None:
        """Search briefly, for problems that only add variety."""
        if not self.grid.is_regular:
            if not self._found:
                self.fill()
            self._keep(self._irregular.regrouped(self.best, round_number))
            return
        self._find_bound()
        if not (self._found and self.is_solved):
            builder = self._builder(_QUICK_CUT, round_number)
            self._run(builder.complete, builder.top_splits(splits))

    def run_round(self, number: int, close: float) -> Iterator[str]:
        """Run every improving stage once. Later rounds draw afresh, and anneal longer.

        The slowest stages are left out while the gap is below `close`.
        """
        slowest = self._in_blocks, self._anneal
        regular = (self._cut, *slowest, self._windows) if self.grid.is_regular else ()
        for stage in (*regular, self._multisection):
            if not (self.is_solved or (self.is_within(close) and stage in slowest)):
                yield from stage(number)
        self._found = {best.tobytes(): self._found[best.tobytes()] for best in self._cheapest(8)}

    def _multisection(self, round_number: int) -> Iterator[str]:
        if self._needs_multisection:
            self._keep(self._irregular.fresh_layout(round_number))
            self._keep(self._irregular.regrouped(self.best, round_number + 1))
            yield "multisection"
            self._keep(self._irregular.swapped(self.best, round_number))
            yield "swaps"

    def _split_count(self) -> int:
        """Say how many top splits to complete: fewer as each has more regions and units."""
        used = np.unique(self.best)
        regions = sum(len(np.unique(labels[used])) for labels in self.problem.bins.group[1:])
        most = 8 if self.grid.rows > 1 else 5
        return int(np.clip(12 * most // (1 + regions + self.problem.size // 600), 2, most))

    def _cut(self, round_number: int) -> Iterator[str]:
        builder = self._builder(_CUT, round_number)
        splits = builder.top_splits(self._split_count())
        costs = self._run(builder.complete, splits)
        yield "cut"
        if not self.is_solved and (round_number or self.problem.size <= _MOST_UNITS_AT_FIRST):
            exact = self._builder(_CP_SAT_CUT, round_number)
            best = splits[int(np.argmin(costs))]
            own = [split for split in exact.top_splits(1) if (split != best).any()]
            self._run(exact.complete, [best, *own])
            yield "cp-sat cut"

    def _in_blocks(self, round_number: int) -> Iterator[str]:
        """Place tightly knit blocks, such as EP groups, whole: single moves cannot carry them."""
        grid = self.grid
        for width in grid.block_widths[-2:]:
            block = (grid.row * grid.columns + grid.column) // width
            if coarse := self.problem.in_blocks(block):
                search = Search(coarse, self.control, self.threads)
                search.quick(round_number, self._split_count())
                if not search.is_solved:
                    next(search._anneal(round_number))
                self._keep(search.best[block])
                yield "blocks"

    def _anneal(self, round_number: int) -> Iterator[str]:
        problem, control = self.problem, self.control
        degree = max(2 * len(problem.a) / problem.size, 4)
        steps = int(min(15_000 * problem.size, 6e6) * min(1 + round_number, 8) * 4 / degree)
        heats = (0.15, 0.4, 0.25, 0.2) if self.grid.rows > 1 else (0.3, 0.6, 1.0, 1.8)

        def run(task: tuple[int, Ints, float]) -> Ints:
            number, start, heat = task
            random = np.random.default_rng(self._seed(round_number, number))
            return anneal(problem, start, steps, heat, random, control)

        starts = itertools.cycle(self._cheapest(len(heats)))
        self._run(run, [(n, next(starts), heat) for n, heat in enumerate(heats)])
        steps *= 2
        self._run(run, [(9 + n, self.best, heat) for n, heat in enumerate(heats[:2])])
        yield "anneal"

    def _windows(self, round_number: int) -> Iterator[str]:
        from placer.solve.exact.windows import pick_window, solve_window

        problem, random = self.problem, np.random.default_rng(self._seed(round_number))
        graph = neighbours(problem.size, problem.a, problem.b, problem.strength)
        for _ in range(2):
            if self.is_solved:
                break
            start = self.best
            windows = [pick_window(problem, graph, start, _WINDOW_UNITS, random) for _ in range(2)]
            self._run(
                lambda task: solve_window(problem, *task, _WINDOW_WORK, self.control),
                [(start, units) for units in windows],
            )
        yield "cp-sat windows"
