"""The bound for irregular traffic, which takes seconds."""

import numpy as np

from placer.solve.control import SearchControl
from placer.solve.irregular.spectrum import spectral_bounds
from placer.solve.irregular.spreading import spreading_bound
from placer.solve.problem.partition import PartitionProblem


def irregular_bound(problem: PartitionProblem, control: SearchControl) -> float:
    """Bound the cost of any assignment, by the better of two bounds at each level."""
    used = problem.strength > 0
    if not used.any():
        return 0
    graph = problem.size, problem.a, problem.b
    capacities = problem.bins.totals(problem.bins.capacity)
    shares = (problem.weights[:, used] / problem.strength[used]).min(axis=1)
    by_spectrum = shares * spectral_bounds(*graph, problem.strength, capacities, control)
    by_spreading = [
        spreading_bound(*graph, weights, capacity, control)
        for weights, capacity in zip(problem.weights, capacities, strict=True)
    ]
    return float(np.maximum(by_spectrum, by_spreading).clip(min=0).sum())
