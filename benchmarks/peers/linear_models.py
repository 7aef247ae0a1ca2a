"""Losses of a linear prediction in NumPy, summed over rows for many points at once, in the points' precision.

A loss maps X (rows, dim), y (rows,) and points (n, dim) to (n,).
"""

import numpy as np

_NUMBERS_A_BLOCK = 2**16  # so that a block's predictions stay in the cache


def logistic(X: np.ndarray, y: np.ndarray, points: np.ndarray) -> np.ndarray:
    """As the textbook writes it, for y = -1 or 1."""
    return np.logaddexp(0, (-y[:, None] * X) @ points.T).sum(axis=0)


def tuned_logistic(X: np.ndarray, y: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`logaddexp` is scalar code, while `exp` and `log` are vector code. Meant for float32."""
    total = np.zeros(len(points))
    for rows in _blocks(len(y), len(points)):
        negative_margins = (-y[rows, None] * X[rows]) @ points.T
        losses = np.abs(negative_margins)
        np.exp(np.negative(losses, out=losses), out=losses)
        losses += 1
        np.log(losses, out=losses)
        losses += np.maximum(negative_margins, 0, out=negative_margins)
        total += losses.sum(axis=0)
    return total


def absolute(X: np.ndarray, y: np.ndarray, points: np.ndarray) -> np.ndarray:
    total = np.zeros(len(points))
    for rows in _blocks(len(y), len(points)):
        errors = X[rows] @ points.T
        errors -= y[rows, None]
        total += np.abs(errors, out=errors).sum(axis=0)
    return total


def squared(X: np.ndarray, y: np.ndarray, points: np.ndarray) -> np.ndarray:
    """By the Gram matrix, where that is the smaller."""
    if len(y) <= X.shape[1]:
        return ((X @ points.T - y[:, None]) ** 2).sum(axis=0)
    return np.einsum("ij,ij->i", points @ (X.T @ X) - 2 * (y @ X), points) + np.float64(y @ y)


def _blocks(rows: int, points: int) -> list[slice]:
    size = max(1, _NUMBERS_A_BLOCK // max(points, 1))
    return [slice(first, first + size) for first in range(0, rows, size)]
