import numpy as np
import pytest
from hypothesis import given, settings

import placer
from placer.solve.control import SearchControl
from placer.solve.irregular.bound import irregular_bound
from placer.solve.irregular.spectrum import spectral_bounds
from placer.solve.irregular.spreading import spreading_bound
from tests.builders import GB, table, tree
from tests.solve.irregular.graphs import cliques, cube, graph_problem, graph_problems, optimum


def edges_of(problem):
    return problem.size, problem.a, problem.b, problem.weights[0]


@settings(max_examples=120)
@given(graph_problems(7, 4, 4) | graph_problems(12, 2, 8))
def test_the_bound_never_exceeds_the_optimum(problem):
    assert 0 <= irregular_bound(problem, SearchControl()) <= optimum(problem) * (1 + 1e-12)


@pytest.mark.parametrize("leaves", [[4] * 6, [8, 4, 2, 2, 2, 2, 2, 2]])
def test_spreading_nearly_proves_that_a_ring_is_cut_once_for_each_leaf(leaves):
    ring = graph_problem(24, [(at, (at + 1) % 24, 1) for at in range(24)], [leaves])
    bound = spreading_bound(*edges_of(ring), np.array(leaves), SearchControl())
    # Taking every leaf to be the largest would give only 24 / 8 for the unequal ones.
    assert 0.6 * len(leaves) < bound <= len(leaves)


def test_eigenvalues_are_exact_when_everyone_talks_to_everyone():
    problem = graph_problem(12, cliques([12], 1), [[4, 4, 4]])
    (bound,) = spectral_bounds(*edges_of(problem), [problem.bins.capacity], SearchControl())
    # Three leaves of four keep 18 of the 66 pairs.
    assert 47.99 < bound <= 48


def test_a_plan_reports_the_bound():
    rows = [(a, b, GB) for a, b, _ in cube(4)[1:]]
    solver = placer.plan(table(rows), tree([8] * 8)[0], objective="bytes", samples=2).solver
    # Three planes of 16 edges cut the cube into eight. The missing edge, at a corner, is in none.
    assert solver.objective == 48 * GB
    assert 0.6 * 48 * GB < solver.bound <= 48 * GB
