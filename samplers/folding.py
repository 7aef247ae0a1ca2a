"""Folding a symmetric law, under which x and -x are one model, onto the half around its principal axis."""

import math

import numpy as np

_MOST_POINTS = 4096  # enough to find a principal axis
_MOST_ITERATIONS = 30  # an axis that takes more is so weak that any direction serves


def principal_axis(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The axis through 0 of the points (..., dim), by power iteration, with its largest coordinate positive."""
    points = values.reshape(-1, values.shape[-1])
    stride = 1 + len(points) // _MOST_POINTS
    points = points[::stride]
    weights = np.ones(len(points)) if weights is None else weights[::stride]
    image = points[np.argmax(weights * np.einsum("ij,ij->i", points, points))]
    axis = np.zeros(points.shape[1])
    for _ in range(_MOST_ITERATIONS):
        length = math.sqrt((image * image).sum())
        if length == 0 or (axis * image).sum() > (1 - 1e-8) * length:
            break
        axis = image / length
        image = np.einsum("i,ij->j", weights * np.einsum("ij,j->i", points, axis), points)
    return -axis if axis[np.abs(axis).argmax()] < 0 else axis


def folded(points: np.ndarray, axis: np.ndarray | None) -> np.ndarray:
    """The points (..., dim), each on the axis's side. Subtracting from 0 makes no negative zeros."""
    return points if axis is None else np.where((points @ axis < 0)[..., None], 0.0 - points, points)
