"""The factorisation of a Gram matrix G plus a diagonal ridge D, with one matrix in each lane."""

from typing import Any

import numpy as np

from samplers.toolkit import LaneArray, Lanes, full, inline, log, maximum, scratch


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
    S = len(size)
    explained = full(gram, 0.0)
    log_det = full(gram, 0.0)
    for j in range(0, S, 8):
        log_det += log(_four_pivots(S, j, ridge, gram, vector)) + log(_four_pivots(S, j + 4, ridge, gram, vector))
    for j in range(S):
        explained += vector[j] * vector[j] * gram[j * S + j]
    return explained, log_det


@inline
def fill_inverse(size: Any, gram: LaneArray, vector: LaneArray, factor: float, out: LaneArray) -> None:
    """From what `eliminate` left, write (G + D)^-1 b, and behind it the lower triangle of factor * (G + D)^-1."""
    S = len(size)
    lower = scratch(gram, size, size)  # L^-1
    for j in range(S + S * S):
        out[j] = 0.0
    for i in range(S):
        for j in range(i):
            entry = -gram[i * S + j]
            for k in range(j + 1, i):
                entry -= gram[i * S + k] * lower[k * S + j]
            lower[i * S + j] = entry
        lower[i * S + i] = 1.0
        for j in range(i + 1):
            scaled = lower[i * S + j] * gram[i * S + i]
            out[j] = out[j] + scaled * vector[i]
            for k in range(j + 1):
                out[S + j * S + k] = out[S + j * S + k] + (factor * scaled) * lower[i * S + k]
