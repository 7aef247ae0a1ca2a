"""A task's Gaussian evidence, with one index theta in each lane.

With G = Phi'Phi, b = Phi'y and the ridge D = V^-1/(2 zeta), the mix loss of a task of n rows is

    n L = y'y - b'(G + D)^-1 b + log det(I + D^-1 G)/(2 zeta).

Rows are summed at the lanes' precision in short runs; runs and tasks are summed in float64. A task of one run is also
factorised at the lanes' precision, since its sums are no more exact than that.
"""

from typing import Any

import numpy as np

from ewa.kernels.chebyshev import RUN, chebyshev_system
from ewa.kernels.factorisation import eliminate
from ewa.paper.dictionaries import ChebyshevBasis, fill_basis
from samplers.toolkit import (
    LaneArray,
    combine,
    convert,
    full,
    inline,
    lean_kernel,
    scratch,
    specialise,
    view,
)


def fill_system(
    basis: Any, theta: np.ndarray, X: np.ndarray, y: np.ndarray, at: Any, gram: LaneArray, vector: LaneArray
) -> None:
    """Write b and the lower triangle of G. `at` is the block, and the position of the first row among all."""
    raise TypeError("fill_system runs in kernels only")


@specialise(fill_system)
def _system_for(basis: Any, theta: Any, X: Any, y: Any, at: Any, gram: Any, vector: Any) -> Any:
    def by_moments(basis: Any, theta: Any, X: Any, y: Any, at: Any, gram: Any, vector: Any) -> None:
        chebyshev_system(basis.size, theta, X, y, None, gram, vector)

    def by_products(basis: Any, theta: Any, X: Any, y: Any, at: Any, gram: Any, vector: Any) -> None:
        S = len(basis.size)
        phi = scratch(theta, basis.size, 1)
        sums = scratch(theta, basis.size + (0,), basis.size)  # G, then b
        for j in range(S * S):
            gram[j] = vector[j // S] = 0.0
        for first in range(0, len(y), RUN):
            for j in range(S * S + S):
                sums[j] = 0.0
            for i in range(first, min(first + RUN, len(y))):
                fill_basis(basis, combine(theta, X[i, : len(theta)]), at[0], at[1] + i, phi)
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
def _fit(
    basis: Any, ridge: np.ndarray, theta: np.ndarray, X: np.ndarray, y: np.ndarray, shift: float, at: Any, like: Any
) -> Any:
    """What `eliminate` returns for one task, computed at the precision of `like`."""
    gram = scratch(like, basis.size, basis.size)
    vector = scratch(like, basis.size, 1)
    fill_system(basis, theta, X, y, at, gram, vector)
    # y was shifted, which is exact if the constant's prior mean is shifted too.
    vector[0] = vector[0] - ridge[0] * shift
    return eliminate(basis.size, ridge, gram, vector)


@lean_kernel
def mix_losses(basis: Any, ridge: np.ndarray, zeta: float, thetas: np.ndarray, tasks: Any, out: np.ndarray) -> None:
    """out = sum over tasks of weight * n L."""
    for block in range(len(thetas)):
        energy = full(out, 0.0)
        first = 0
        for task in tasks.table:
            X = tasks.X[first : first + task.rows]
            y = tasks.y[first : first + task.rows]
            if task.rows <= RUN:
                narrow = _fit(basis, ridge, thetas[block], X, y, task.shift, (block, first), thetas)
                explained = convert(narrow[0], out)
                log_det = convert(narrow[1], out)
            else:
                explained, log_det = _fit(basis, ridge, thetas[block], X, y, task.shift, (block, first), out)
            energy += task.weight * (task.squares + ridge[0] * task.shift**2 - explained + log_det * (0.5 / zeta))
            first += task.rows
        view(out, 0)[block] = energy
