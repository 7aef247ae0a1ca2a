"""Chebyshev polynomials of an index, and their Gram matrix, with one index theta in each lane.

Kernels are compiled for the number of polynomials, which travels as the length of a tuple, `size`.
"""

import math
from typing import Any

import numpy as np

from samplers.toolkit import LaneArray, Lanes, convert, inline, scratch, view

RUN = 128  # rows that are summed at the lanes' precision, before float64 takes over. A multiple of _TOGETHER
SQUASH = 4.0  # an index of two standard deviations goes to 0.71, so nearly all rows use the middle of [-1, 1]
FLOAT32_ROUNDING = 6e-8
_TOGETHER = 8  # rows that share each load of theta, and hide each other's latency


@inline
def fill_chebyshev(size: tuple[int, ...], z: Lanes, factor: Any, out: LaneArray) -> None:
    """out[j] = factor * T_j(z)."""
    out[0] = factor
    previous = factor * z  # T_-1 = T_1
    twice = z + z
    for j in range(1, len(size)):
        following = previous if j == 1 else twice * out[j - 1] - previous
        previous = out[j - 1]
        out[j] = following


@inline
def squash(index: Any) -> Any:
    """A standardised index, smoothly into (-1, 1)."""
    return index / math.sqrt(index * index + SQUASH)


@inline
def _indices(theta: np.ndarray, X: np.ndarray, first: int, last: int, out: LaneArray) -> None:
    """out[i - first] = theta . X[i]."""
    columns = view(theta, 0)
    sums = scratch(theta, _TOGETHER, 1)
    for i in range(first, last, _TOGETHER):
        for k in range(_TOGETHER):
            sums[k] = 0.0
        for j in range(X.shape[1]):
            for k in range(_TOGETHER):
                sums[k] = sums[k] + X[np.uint64(min(i + k, last - 1)), j] * columns[j]
        for k in range(_TOGETHER):
            out[i - first + k] = sums[k]


@inline
def chebyshev_system(
    size: Any, theta: np.ndarray, X: np.ndarray, y: np.ndarray, weights: Any, gram: LaneArray, vector: LaneArray
) -> None:
    """Write b = Phi'y and the lower triangle of G = Phi'Phi. With `weights`, the index is squashed and rows weighted.

    Since T_j T_k = (T_{j+k} + T_{|j-k|})/2, G needs only the *moments*, the sums of T_0 .. T_{2S-2}; and the upper
    half of those follows from the sums of T_{S-1} T_j, which cost one multiply-add each.
    """
    S = len(size)
    z = scratch(theta, RUN, 1)
    phi = scratch(theta, size, 1)
    lower_sums = scratch(theta, size, 1)
    upper_sums = scratch(theta, size, 1)
    y_sums = scratch(theta, size, 1)
    moments = scratch(gram, size, 2)
    for j in range(S):
        moments[j] = moments[S + j] = vector[j] = 0.0
    for first in range(0, len(y), RUN):
        for j in range(S):
            lower_sums[j] = upper_sums[j] = y_sums[j] = 0.0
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
                lower_sums[j] = lower_sums[j] + phi[j]
                y_sums[j] = y_sums[j] + target * phi[j]
                if j:
                    upper_sums[j] = upper_sums[j] + top * phi[j]
        for j in range(S):
            moments[j] = moments[j] + convert(lower_sums[j], gram)
            vector[j] = vector[j] + convert(y_sums[j], gram)
            if j:
                moments[S - 1 + j] = moments[S - 1 + j] + convert(upper_sums[j], gram)
    for j in range(1, S):
        moments[S - 1 + j] = 2.0 * moments[S - 1 + j] - moments[S - 1 - j]
    for j in range(S):
        for k in range(S):  # loops of a fixed length are unrolled
            if k <= j:
                gram[j * S + k] = 0.5 * (moments[j + k] + moments[j - k])
