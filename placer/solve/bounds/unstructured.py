"""Bounds on cuts that need no structure in the graph."""

import numpy as np

from placer.arrays import Floats, Ints, occurrence
from placer.solve.problem.partition import laplacian

_MOST_DEGREE_CELLS = 20_000_000
MOST_SPECTRAL_VERTICES = 1536


def by_degrees(size: int, a: Ints, b: Ints, weight: Floats) -> Floats:
    """Bound the cut of k = 0..size vertices: each keeps at most its k - 1 heaviest edges."""
    least = np.zeros(size + 1)
    ends, weight = np.concatenate([a, b]), np.tile(weight, 2)
    degree = np.bincount(ends, minlength=size)
    if not len(ends) or size * degree.max() > _MOST_DEGREE_CELLS:
        return least
    order = np.lexsort((-weight, ends))
    table = np.zeros((size, degree.max()))
    table[ends[order], occurrence(ends[order])] = weight[order]
    lost = np.sort(np.cumsum(table[:, ::-1], axis=1)[:, ::-1], axis=0)
    least[1 : degree.max() + 1] = np.diagonal(np.cumsum(lost, axis=0))
    return np.maximum(least, least[::-1])


def spectrum(size: int, a: Ints, b: Ints, weight: Floats) -> Floats:
    """Return the Laplacian's eigenvalues, rising, each lowered past its rounding error."""
    values: Floats = np.linalg.eigvalsh(laplacian(size, a, b, weight)).astype(np.float64)
    # Single precision hides the last digits, which vary with the number of threads.
    lowered: Floats = (values - 1e-6 * values[-1]).astype(np.float32).astype(np.float64)
    return np.maximum(lowered, 0)
