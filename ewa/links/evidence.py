"""A task's Gaussian evidence, with one index theta in each lane.

With G = Phi'Phi, b = Phi'y and the ridge D = V^-1/(2 zeta), the mix loss of a task of n rows is

    n L = y'y - b'(G + D)^-1 b + log det(I + D^-1 G)/(2 zeta).

Rows are summed at the lanes' precision in short runs; runs and tasks are summed in float64. A task of one run is also
factorised at the lanes' precision, since its sums are no more exact than that.
"""

import math
from typing import Any

import numpy as np

from ewa.links.dictionaries import ChebyshevBasis, fill_basis, fill_chebyshev
from samplers.toolkit import (
    LaneArray,
    Lanes,
    combine,
    convert,
    full,
    inline,
    lean_kernel,
    log,
    maximum,
    scratch,
    specialise,
    view,
)

RUN = 128  # rows, a multiple of 8
SQUASH = 4.0


@inline
def squash(index: Any) -> Any:
    """A standardised index, smoothly into (-1, 1)."""
    return index / math.sqrt(index * index + SQUASH)


@inline
def _indices(theta: np.ndarray, X: np.ndarray, first: int, last: int, out: LaneArray) -> None:
    """out[i - first] = theta . X[i]. Eight rows share each load of theta, and hide each other's latency."""
    columns, sums = view(theta, 0), scratch(theta, 8, 1)
    for i in range(first, last, 8):
        for k in range(8):
            sums[k] = 0.0
        for j in range(X.shape[1]):
            for k in range(8):
                sums[k] = sums[k] + X[np.uint64(min(i + k, last - 1)), j] * columns[j]
        for k in range(8):
            out[i - first + k] = sums[k]


@inline
def chebyshev_system(
    size: Any, theta: np.ndarray, X: np.ndarray, y: np.ndarray, weights: Any, gram: LaneArray, vector: LaneArray
) -> None:
    """Write b and the lower triangle of G. With `weights`, rows are weighted and the index is squashed.

    Since T_j T_k = (T_{j+k} + T_{|j-k|})/2, G needs only the sums of T_0 .. T_{2S-2}; and the upper half of those
    follows from the sums of T_{S-1} T_j, which cost one multiply-add each.
    """
    S = len(size)
    phi, sums, moments = scratch(theta, size, 1), scratch(theta, size, 3), scratch(gram, size, 2)
    z = scratch(theta, RUN, 1)
    for j in range(S):
        moments[j] = moments[S + j] = vector[j] = 0.0
    for first in range(0, len(y), RUN):
        for j in range(3 * S):
            sums[j] = 0.0
        last = min(first + RUN, len(y))
        _indices(theta, X, first, last, z)
        for i in range(first, last):
            target = y[np.uint64(i)]
            if weights is None:
                fill_chebyshev(size, z[i - first], 1.0, phi)
                top = phi[S - 1]
            else:
                fill_chebyshev(size, squash(z[i - first]), weights[i], phi)
                top = phi[S - 1] * (1.0 / weights[i])
            for j in range(S):
                sums[j], sums[2 * S + j] = sums[j] + phi[j], sums[2 * S + j] + target * phi[j]
                if j:
                    sums[S + j] = sums[S + j] + top * phi[j]
        for j in range(S):
            moments[j] = moments[j] + convert(sums[j], gram)
            vector[j] = vector[j] + convert(sums[2 * S + j], gram)
            if j:
                moments[S - 1 + j] = moments[S - 1 + j] + convert(sums[S + j], gram)
    for j in range(1, S):
        moments[S - 1 + j] = 2.0 * moments[S - 1 + j] - moments[S - 1 - j]
    for j in range(S):
        for k in range(S):
            if k <= j:
                gram[j * S + k] = 0.5 * (moments[j + k] + moments[j - k])


def _system(basis: Any, theta: np.ndarray, X: np.ndarray, y: np.ndarray, gram: LaneArray, vector: LaneArray) -> None:
    raise TypeError("_system runs in kernels only")


@specialise(_system)
def _system_for(basis: Any, theta: Any, X: Any, y: Any, gram: Any, vector: Any) -> Any:
    def by_moments(basis: Any, theta: Any, X: Any, y: Any, gram: Any, vector: Any) -> None:
        chebyshev_system(basis.size, theta, X, y, None, gram, vector)

    def by_products(basis: Any, theta: Any, X: Any, y: Any, gram: Any, vector: Any) -> None:
        S = len(basis.size)
        phi, sums = scratch(theta, basis.size, 1), scratch(theta, basis.size + (0,), basis.size)
        for j in range(S * S):
            gram[j] = vector[j // S] = 0.0
        for first in range(0, len(y), RUN):
            for j in range(S * S + S):
                sums[j] = 0.0
            for i in range(first, min(first + RUN, len(y))):
                fill_basis(basis, combine(theta, X[i]), 0, 0, phi)
                for j in range(S):
                    sums[S * S + j] = sums[S * S + j] + y[i] * phi[j]
                    for k in range(S):
                        if k <= j:
                            sums[j * S + k] = sums[j * S + k] + phi[j] * phi[k]
            for j in range(S):
                vector[j] = vector[j] + convert(sums[S * S + j], gram)
                for k in range(j + 1):
                    gram[j * S + k] = gram[j * S + k] + convert(sums[j * S + k], gram)

    return by_moments if basis.instance_class is ChebyshevBasis else by_products


@inline
def _pivot(S: int, j: int, ridge: np.ndarray, gram: LaneArray, vector: LaneArray) -> Lanes:
    """Finish column j, if there is one, from the earlier ones, which keep L E above the diagonal. Returns E_j/D_j."""
    if j >= S:
        return full(gram, 1.0)
    for i in range(j, S):
        entry = gram[i * S + j]
        for k in range(j):
            entry -= gram[i * S + k] * gram[k * S + j]
        gram[j * S + i] = entry
    pivot = maximum(gram[j * S + j], 0.0) + ridge[j]  # rounding may not take a pivot under its prior's share
    gram[j * S + j] = inverse = 1.0 / pivot
    for i in range(j + 1, S):
        gram[i * S + j] = gram[j * S + i] * inverse
        vector[i] = vector[i] - gram[i * S + j] * vector[j]
    return pivot * (1.0 / ridge[j])


@inline
def _four_pivots(S: int, j: int, D: np.ndarray, G: LaneArray, b: LaneArray) -> Lanes:
    """Written out, since LLVM would not unroll a loop over columns, and so not those inside it either."""
    return _pivot(S, j, D, G, b) * _pivot(S, j + 1, D, G, b) * _pivot(S, j + 2, D, G, b) * _pivot(S, j + 3, D, G, b)


@inline
def eliminate(size: Any, ridge: np.ndarray, gram: LaneArray, vector: LaneArray) -> tuple[Lanes, Lanes]:
    """Factor G + D = L E L'. Returns b'(G + D)^-1 b and log det(I + D^-1 G).

    Afterwards `gram` holds L under its diagonal and 1/E on it, and `vector` holds L^-1 b.
    """
    S, explained, log_det = len(size), full(gram, 0.0), full(gram, 0.0)
    for j in range(0, S, 8):
        log_det += log(_four_pivots(S, j, ridge, gram, vector)) + log(_four_pivots(S, j + 4, ridge, gram, vector))
    for j in range(S):
        explained += vector[j] * vector[j] * gram[j * S + j]
    return explained, log_det


@inline
def _fit(
    basis: Any, ridge: np.ndarray, theta: np.ndarray, X: np.ndarray, y: np.ndarray, shift: float, like: Any
) -> Any:
    """What `eliminate` returns for one task, computed at the precision of `like`."""
    gram, vector = scratch(like, basis.size, basis.size), scratch(like, basis.size, 1)
    _system(basis, theta, X, y, gram, vector)
    # y was shifted, which is exact if the constant's prior mean is shifted too.
    vector[0] = vector[0] - ridge[0] * shift
    return eliminate(basis.size, ridge, gram, vector)


@lean_kernel
def mix_losses(basis: Any, ridge: np.ndarray, zeta: float, thetas: np.ndarray, tasks: Any, out: np.ndarray) -> None:
    """out = sum over tasks of weight * n L."""
    for block in range(len(thetas)):
        energy, first = full(out, 0.0), 0
        for task in tasks.table:
            X, y = tasks.X[first : first + task.rows], tasks.y[first : first + task.rows]
            if task.rows <= RUN:
                narrow = _fit(basis, ridge, thetas[block], X, y, task.shift, thetas)
                explained, log_det = convert(narrow[0], out), convert(narrow[1], out)
            else:
                explained, log_det = _fit(basis, ridge, thetas[block], X, y, task.shift, out)
            energy += task.weight * (task.squares + ridge[0] * task.shift**2 - explained + log_det * (0.5 / zeta))
            first += task.rows
        view(out, 0)[block] = energy
