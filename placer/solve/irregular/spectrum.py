"""Donath and Hoffman's bound on a cut: half the sum of group sizes times Laplacian eigenvalues.

It holds with any shifts on the diagonal that add up to zero. It beats the spreading bound where
traffic is close to random.
"""

from collections.abc import Sequence

import numpy as np

from placer.arrays import Floats, Ints, sum_by
from placer.solve.control import SearchControl

_MOST_VERTICES = 2048
_MOST_VECTORS = 48
_SHIFTS = 16
_FILTER_DEGREE = 12


def spectral_bounds(
    size: int,
    a: Ints,
    b: Ints,
    weight: Floats,
    capacities: Sequence[Ints],
    control: SearchControl,
) -> Floats:
    """Bound the weight between the groups of each level, given their capacities."""
    if size > _MOST_VERTICES or not weight.any():
        return np.zeros(len(capacities))
    unit = weight.max()
    laplacian = np.zeros((size, size))
    laplacian[a, b] = laplacian[b, a] = -weight / unit
    laplacian[np.diag_indices(size)] = sum_by(np.append(a, b), np.tile(weight / unit, 2), size)
    loads = [_fullest_loads(capacity, size) for capacity in capacities]
    fewest = min((len(load) for load in loads if len(load) > 1), default=1)
    plain = _bounds(laplacian, loads)
    laplacian[np.diag_indices(size)] += _shifts(laplacian, min(2 * fewest, _MOST_VECTORS), control)
    bounds: Floats = unit * np.maximum(plain, _bounds(laplacian, loads))
    return bounds


def _bounds(matrix: Floats, loads: list[Ints]) -> list[float]:
    values = np.linalg.eigvalsh(matrix)
    # Lower each past its rounding error. Single precision then hides the last digits, which vary
    # with the number of threads.
    values = (values - 1e-6 * abs(values).max()).astype(np.float32).astype(np.float64)
    return [float(load @ values[: len(load)]) / 2 for load in loads]


def _fullest_loads(capacity: Ints, size: int) -> Ints:
    loads = np.diff(np.minimum(np.cumsum(np.sort(capacity)[::-1]), size), prepend=0)
    return loads[loads > 0]


def _shifts(laplacian: Floats, count: int, control: SearchControl) -> Floats:
    """Raise the diagonal where the `count` lowest eigenvectors gather, to raise their values."""
    from scipy.sparse import csr_array

    size = len(laplacian)
    shift = np.zeros(size)
    if count >= size:
        return shift
    # SciPy's eigensolvers run until they converge. This takes a fixed amount of work.
    matrix, vectors = csr_array(laplacian), np.random.default_rng(0).normal(size=(size, count))
    pace = 0.0
    for step in range(-3, _SHIFTS):
        vectors = np.linalg.qr(vectors)[0]
        values = np.linalg.eigvalsh(vectors.T @ (matrix @ vectors + shift[:, None] * vectors))
        if step >= 0:
            pace = pace or 0.7 * float(values[: count // 2].mean())
            shift += pace / (1 + step / 3) * np.log(size * (vectors**2).mean(axis=1) + 0.1)
            shift -= shift.mean()
        # A Chebyshev polynomial damps all that lies between the values so far and the largest.
        low, high = values[-1], 1.01 * (2 * laplacian.diagonal() + abs(shift)).max()
        centre, radius = shift[:, None] - (high + low) / 2, (high - low) / 2
        before = np.zeros_like(vectors)
        for degree in range(_FILTER_DEGREE):
            control.check()
            after = (matrix @ vectors + centre * vectors) * (2 if degree else 1) / radius - before
            before, vectors = vectors, after
    return shift
