import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from placer.solve.control import SearchControl, StoppedError
from placer.solve.irregular.bound import irregular_bound
from placer.solve.irregular.stages import IrregularStages
from placer.solve.problem.grid import find_grid
from placer.solve.search.schedule import Search
from tests.solve.irregular.graphs import cliques, cube, graph_problem, graph_problems, renamed


def filled(problem, seed=0):
    with ThreadPoolExecutor(1) as threads:
        search = Search(problem, SearchControl(seed), threads)
        search.fill()
    return search.best


def ring(size, weight=1):
    return [(at, (at + 1) % size, weight) for at in range(size)]


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(graph_problems(60, 10, 9), st.integers(0, 3))
def test_every_stage_keeps_the_capacities_and_prints_nothing(capfd, problem, small):
    # The last leaf's hosts may be too small for all but the first few units.
    if small and problem.size > (small := small + problem.bins.capacity[-1]):
        is_small_bin = np.arange(len(problem.bins.capacity)) == len(problem.bins.capacity) - 1
        bins = replace(problem.bins, max_ranks=2 - is_small_bin)
        problem = replace(problem, bins=bins, need=2 - (np.arange(problem.size) < small))
    stages, bins = IrregularStages(problem, SearchControl()), problem.bins
    first = stages.first_layout()
    swapped = stages.swapped(first, 0)
    for found in first, stages.fresh_layout(1), stages.regrouped(first, 0), swapped:
        assert (np.bincount(found, minlength=len(bins.capacity)) <= bins.capacity).all()
        assert (bins.max_ranks[found] >= problem.need).all()
    assert problem.cost(swapped) <= problem.cost(first) * (1 + 1e-9)
    assert capfd.readouterr() == ("", "")


def test_the_first_layout_cuts_a_cube_into_cubes():
    problem = graph_problem(64, renamed(cube(4)), [[8] * 4] * 2)
    # Three planes of 16 edges, of which one also parts the pods.
    assert problem.cost(filled(problem)) == 3 * 16 + 16


@pytest.mark.parametrize("seed", range(3))
def test_the_first_layout_keeps_cliques_whole_in_leaves_that_just_hold_them(seed):
    sizes = np.random.default_rng(seed).integers(3, 13, 40)
    edges = renamed(cliques(sizes, 1000) + ring(sizes.sum()), seed)
    problem = graph_problem(sizes.sum(), edges, [np.sort(sizes)], (1, 0))
    assert problem.cost(filled(problem)) == len(sizes)


def test_one_pod_of_large_leaves_is_preferred_to_a_roomier_one_of_small_leaves():
    problem = graph_problem(64, renamed(cube(4)), [[2] * 40, [16] * 4])
    assert problem.cost(filled(problem)) == 2 * 16


def test_a_seed_repeats_its_layout_also_beside_other_threads():
    random = np.random.default_rng(0)
    edges = zip(*random.integers(90, size=(2, 300)), random.random(300), strict=True)
    problem = graph_problem(90, edges, [[9, 7, 8, 11], [12, 5, 16], [13, 13]])
    with ThreadPoolExecutor(3) as threads:
        one, other, again = threads.map(lambda seed: filled(problem, seed).tolist(), [1, 2, 1])
    assert one == again != other


@pytest.mark.parametrize(
    ("edges", "is_regular"),
    [
        (ring(48), True),
        (ring(48)[:-1], True),
        (ring(48) + cliques([6] * 8, 9), True),
        (ring(48) + cliques([6] * 7 + [5], 9), False),
        ([*ring(48), (0, 20, 1)], False),
    ],
)
def test_rings_keep_the_stages_that_solve_them_exactly(edges, is_regular):
    assert find_grid(graph_problem(48, renamed(edges), [[16] * 3])).is_regular == is_regular


@pytest.mark.parametrize("blocks", [[], cliques([4] * 12, 9)])
def test_the_first_layout_of_a_ring_cuts_it_once_for_each_group(blocks):
    problem = graph_problem(48, renamed(ring(48) + blocks), [[8, 12], [4, 16, 8]])
    assert problem.cost(filled(problem)) == 5 + 2


def test_each_stage_can_be_stopped():
    problem, control = graph_problem(64, cube(4), [[8] * 4] * 2), SearchControl()
    stages, start = IrregularStages(problem, control), np.arange(64) // 8
    control.stop()
    for stage in (
        stages.first_layout,
        lambda: stages.regrouped(start, 0),
        lambda: stages.swapped(start, 0),
        lambda: irregular_bound(problem, control),
    ):
        with pytest.raises(StoppedError):
            stage()


def test_the_quick_stages_load_no_heavy_library():
    code = """
import sys
from concurrent.futures import ThreadPoolExecutor
from placer.solve.control import SearchControl
from placer.solve.search.schedule import Search
from tests.solve.irregular.graphs import cliques, cube, graph_problem
ring = [(at, (at + 1) % 64, 1) for at in range(64)]
for edges in ring, ring + cliques([4] * 16, 9), cube(4)[1:]:
    problem = graph_problem(64, edges, [[9, 7, 16], [15, 14, 5]])
    search = Search(problem, SearchControl(), ThreadPoolExecutor(1))
    search.fill()
search.quick(0)
print(*{"numba", "scipy", "networkx", "ortools", "pymetis"} & sys.modules.keys())
"""
    root = Path(__file__).parents[3]
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=root) == "pymetis\n"
