"""Small dense linear algebra on contiguous float64 arrays. Unlike BLAS, it gives the same bits on any thread count."""

import math

import numpy as np

from samplers._numba.jit import inline, lean_kernel
from samplers._numba.lanes import LANES, full, load_first, store_first, total, view

_SMALLEST_PIVOT = 1e-14  # of its diagonal entry; what is left below that is rounding


@inline
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """The inner product over the length of `a`."""
    whole = len(a) // LANES
    sums = full(a, 0.0)
    left = view(a, 0)
    right = view(b, 0)
    for k in range(whole):
        sums += left[k] * right[k]
    done = whole * LANES
    return total(sums + load_first(view(a, done), len(a) - done) * load_first(view(b, done), len(a) - done))


@inline
def add_scaled(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    """target += factor * source, over the length of `target`."""
    whole = len(target) // LANES
    into = view(target, 0)
    other = view(source, 0)
    for k in range(whole):
        into[k] = into[k] + factor * other[k]
    for j in range(whole * LANES, len(target)):
        target[j] += factor * source[j]


@inline
def copy_into(target: np.ndarray, source: np.ndarray) -> None:
    """Copy as many numbers as `target` holds. Slice assignment is slower, and far slower to compile."""
    for start in range(0, target.size, LANES):
        store_first(view(target, start), target.size - start, load_first(view(source, start), target.size - start))


@lean_kernel
def cholesky(matrix: np.ndarray) -> None:
    """Replace a symmetric matrix by its lower factor. A pivot lost to rounding is raised, so the factor inverts."""
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j] = (matrix[i, j] - dot(matrix[i, :j], matrix[j])) / matrix[j, j]
            matrix[j, i] = 0.0
        pivot = matrix[i, i] - dot(matrix[i, :i], matrix[i])
        matrix[i, i] = math.sqrt(max(pivot, _SMALLEST_PIVOT * matrix[i, i], 1e-300))
