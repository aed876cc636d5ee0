"""CP-SAT's model of tiles, and the menus that it chooses from, against brute force."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from placer.solve.bounds.bound import lower_bound
from placer.solve.bounds.knapsack import outside_costs
from placer.solve.bounds.tile_menus import tile_menus
from placer.solve.bounds.tiles import Tiles
from placer.solve.control import SearchControl
from placer.solve.exact.tiling import cheapest_tiling
from placer.solve.problem.grid import find_grid
from placer.solve.search.schedule import Search
from placer.solve.search.tile_search import stack
from tests.builders import GB, brute_force, grid_rows, small_grids, tree, tree_shapes
from tests.solve.test_search import assert_fits, problem_of

CONTROL = SearchControl()


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(2, 4), st.booleans(), st.sampled_from([1, 5, 40, 9999]))
def test_no_tile_below_the_limit_is_left_out(seed, rows, wraps, most):
    random = np.random.default_rng(seed)
    columns = int(random.integers(1, {2: 40, 3: 12, 4: 6}[rows]))
    largest = int(random.integers(1, rows * columns + 1))
    row_cost = random.integers(0, 9, (rows, columns + 1)) * (np.arange(columns + 1) > 0)
    rungs = random.integers(0, 9, rows) * np.append(np.ones(rows - 1), wraps)
    prices = random.integers(0, 4, rows) * float(random.integers(2))
    offset = np.where(random.random(largest + 1) < 0.2, np.inf, random.integers(0, 9, largest + 1))
    offset[largest] = 0
    every = np.array(list(itertools.product(range(columns + 1), repeat=rows)))
    every = every[every.sum(axis=1) <= largest]
    cost = row_cost[np.arange(rows), every].sum(axis=1) - every @ prices
    cost += abs(every - np.roll(every, -1, axis=1)) @ rungs
    tiles = Tiles(row_cost.astype(float), rungs, largest)

    listed, limit = tiles.within(prices, offset, 12, most, CONTROL)

    wanted = every[cost + offset[every.sum(axis=1)] < limit]
    assert set(map(tuple, wanted)) <= set(map(tuple, listed))
    least = [cost[every.sum(axis=1) == size].min() for size in range(largest + 1)]
    found = tiles.cheapest(prices, CONTROL)[0]
    # Only a tile that takes from every row is spared its closing rungs.
    assert (found <= least).all() if wraps else (found == least).all()


@settings(max_examples=100)
@given(st.integers(0, 10**6))
def test_the_cost_outside_a_group_equals_brute_force(seed):
    random = np.random.default_rng(seed)
    kinds = [
        (random.integers(0, 9, random.integers(2, 5)).astype(float), int(random.integers(1, 3)))
        for _ in range(random.integers(1, 4))
    ]
    curves = [curve for curve, count in kinds for _ in range(count)]
    most = random.integers(max(map(len, curves)) - 1, sum(len(curve) - 1 for curve in curves) + 1)
    parent = random.integers(0, 9, most + 1).astype(float)
    parent[: random.integers(most + 1)] = np.inf
    firsts = np.cumsum([0, *(count for _, count in kinds)])[:-1]
    expected = [np.full(len(curve), np.inf) for curve, _ in kinds]
    for sizes in itertools.product(*(range(len(curve)) for curve in curves)):
        if sum(sizes) <= most:
            costs = [curve[size] for curve, size in zip(curves, sizes, strict=True)]
            for least, at in zip(expected, firsts, strict=True):
                others = parent[sum(sizes)] + sum(costs) - costs[at]
                least[sizes[at]] = min(least[sizes[at]], others)

    found = outside_costs(kinds, parent, CONTROL)

    assert [each.tolist() for each in found] == [each.tolist() for each in expected]


@settings(max_examples=150)
@given(small_grids(8), st.sampled_from([3, 12, 2000]), st.sampled_from([1, 1.05, 3]), st.data())
def test_the_tilings_bound_never_exceeds_the_optimum(grid, most, above, data):
    rows, ranks = grid
    pool, paths = tree(data.draw(tree_shapes(ranks, 8, largest_leaf=4)))
    problem = problem_of(rows, pool, ranks)
    grid = find_grid(problem)
    assume(grid.rows > 1 and problem.weights.any())
    best, bound = brute_force(rows, ranks, paths), lower_bound(problem, grid, CONTROL)
    beat = best * above + GB
    for depth in range(1, min(problem.bins.levels, 2) + 1):
        menus = tile_menus(problem, bound, depth, beat, most, CONTROL)
        proved, tiling = cheapest_tiling(menus, beat, 1, CONTROL)
        assert proved <= best + 1
        if most == 2000 and menus.limit == beat:
            assert tiling, "the optimum itself is a tiling"
            assert proved >= bound.value - 1
        if tiling:
            held = np.bincount(stack(grid, problem.bins, tiling))
            assert (held <= problem.bins.totals(problem.bins.capacity)[-depth][: len(held)]).all()


def searched(rows, shape):
    with ThreadPoolExecutor(1) as threads:
        search = Search(problem_of(rows, tree(shape)[0]), CONTROL, threads)
        stages = [*search.fill_and_bound(), *search.run_round(0, 0)]
    assert_fits(search.problem, search.best)
    return search, stages


def test_whole_tiles_prove_what_prices_cannot():
    # Two pipelines of 16 EP groups, too heavy to split, in leaves that hold 3, 8, 10 and 11. No two
    # leaves hold just one pipeline, so it takes three cuts of 2 columns, both ways, and not two.
    search, stages = searched(grid_rows(16, 4, GB // 1000, GB, 100 * GB, 2), [6, 16, 20, 22])
    assert search.bound.value < 3 * 4 * GB < search.proved_bound < 3.1 * 4 * GB
    assert search.is_solved
    assert stages[-1] == "cp-sat tiles"


def test_tiles_are_stacked_so_that_their_steps_interlock():
    problem = problem_of(grid_rows(2, 9, GB, 10 * GB), tree([5, 8, 5])[0])
    tiling = [{0: np.array([3, 2]), 1: np.array([4, 4]), 2: np.array([2, 3])}]
    layout = stack(find_grid(problem), problem.bins, tiling)
    # Each ring is cut three times. Side by side, the two steps cut one rung, both ways.
    assert problem.cost(layout) == 2 * 3 * GB + 2 * 10 * GB


def test_a_first_fill_that_meets_the_plain_bound_loads_no_solver(monkeypatch):
    for module in ("exact.covering", "exact.tiling", "exact.windows", "search.kernels"):
        monkeypatch.setitem(sys.modules, f"placer.solve.{module}", None)
    # Four rings, each cut into three full-height pieces.
    search, stages = searched(grid_rows(4, 24, 2 * GB, 5 * GB), [32] * 3)
    assert (search.problem.cost(search.best), stages) == (4 * 3 * 2 * GB, ["fill", "bound"])


def test_the_usual_plan_loads_no_heavy_library():
    code = """
import sys, placer
plan = placer.plan(placer.load_workload("llama-70b", gpus=3072))
heavy = {"numba", "ortools.sat.python.cp_model", "pandas", "pyarrow", "networkx"}
print(plan.solver.stages[1].name, *heavy & set(sys.modules))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["bound"]
