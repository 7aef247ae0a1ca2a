"""The shape of a target, fitted to weighted points: a Student-t law over positions, which every move steers by."""

import math
from typing import NamedTuple

import numpy as np

from samplers.kernels.jit import inline, kernel
from samplers.kernels.linalg import add_scaled, cholesky, copy_into, dot, solve_lower
from samplers.kernels.random import normal
from samplers.priors.geometry import GAUSSIAN, SPARSE, SPHERE, Geometry

MAX_DENSE = 200  # above this dimension only the variances are fitted


class Shape(NamedTuple):
    mean: np.ndarray
    factor: np.ndarray  # the scale's lower Cholesky factor (d, d), or its diagonal (1, d)
    axis: np.ndarray  # a symmetric target is fitted on the half x . axis >= 0; otherwise zeros
    dof: float
    thickness: float  # of a sphere (see priors.geometry); on the sparse sphere, a typical coordinate's spread


@kernel
def prior_shape(geometry: Geometry) -> Shape:
    dim = len(geometry.weights)
    factor = np.zeros((dim if dim <= MAX_DENSE and geometry.kind != SPARSE else 1, dim))
    for j in range(dim):
        if geometry.kind == SPHERE:
            spread = 1.0 / math.sqrt(dim)
        else:
            spread = 1.0 if geometry.kind == GAUSSIAN else geometry.radius * math.sqrt(2.0 / ((dim + 1) * (dim + 2)))
        factor[min(j, len(factor) - 1), j] = spread / geometry.weights[j]
    return Shape(geometry.centre.copy(), factor, np.zeros(dim), 4.0 * dim + 10.0, math.sqrt(0.5 / dim))


@inline
def whiten(shape: Shape, x: np.ndarray) -> None:
    """x <- factor^-1 x."""
    if len(shape.factor) == len(x):
        solve_lower(shape.factor, x)
    else:
        for j in range(len(x)):
            x[j] /= shape.factor[0, j]


@inline
def colour(shape: Shape, white: np.ndarray, out: np.ndarray) -> None:
    """out = factor @ white."""
    if len(shape.factor) == len(out):
        for j in range(len(out)):
            out[j] = dot(white[: j + 1], shape.factor[j])
    else:
        for j in range(len(out)):
            out[j] = shape.factor[0, j] * white[j]


@inline
def colour_transposed(shape: Shape, x: np.ndarray, out: np.ndarray) -> None:
    """out = factor' @ x."""
    dense = len(shape.factor) == len(out)
    for j in range(len(out)):
        out[j] = 0.0 if dense else shape.factor[0, j] * x[j]
    for j in range(len(out) if dense else 0):
        add_scaled(out[: j + 1], x[j], shape.factor[j])


@kernel
def folding_axis(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The points' principal axis through 0, by power iteration, with its largest coordinate positive."""
    axis, image = np.zeros(points.shape[1]), np.zeros(points.shape[1])
    stride = 1 + len(points) // 4096
    for i in range(0, len(points), stride):
        add_scaled(image, math.copysign(weights[i], dot(image, points[i])), points[i])
    for _ in range(30):
        length = math.sqrt(dot(image, image))
        if length == 0.0 or dot(axis, image) > (1.0 - 1e-8) * length:
            break
        for j in range(len(axis)):
            axis[j], image[j] = image[j] / length, 0.0
        for i in range(0, len(points), stride):
            add_scaled(image, weights[i] * dot(axis, points[i]), points[i])
    largest = 0.0
    for value in axis:
        largest = value if abs(value) > abs(largest) else largest
    for j in range(len(axis)):
        axis[j] *= math.copysign(1.0, largest)
    return axis


@inline
def lift(geometry: Geometry, axis: np.ndarray, thickness: float, stream: np.ndarray, x: np.ndarray) -> None:
    """Turn a point into a position, drawn exactly from its law given the point, on the axis's half."""
    factor = -1.0 if dot(x, axis) < 0.0 else 1.0
    if geometry.kind == SPHERE:
        factor *= math.exp(thickness * normal(stream)) / math.sqrt(dot(x, x))
    for j in range(len(x)):
        x[j] *= factor


@kernel
def fit_shape(
    geometry: Geometry,
    points: np.ndarray,
    weights: np.ndarray,
    effective: float,
    symmetric: bool,
    previous: Shape,
    stream: np.ndarray,
) -> Shape:
    """Fit points whose weights sum to 1 and which are worth `effective` independent draws.

    The fit is made in the coordinates that `previous` whitens, and its correlations there are shrunk to 0 by their
    noise. So a shape that changes slowly is averaged over many fits, and few points in many dimensions still work.
    """
    count, dim = points.shape
    axis = folding_axis(points, weights) if symmetric else np.zeros(dim)
    positions, thickness = points.copy(), previous.thickness
    for i in range(count):
        lift(geometry, axis, 0.0, stream, positions[i])
    if geometry.kind == SPHERE or geometry.kind == SPARSE:
        variance, size, centred = 0.0, 0.0, positions.copy()
        _centre(centred, weights)
        for i in range(count):
            variance += weights[i] * dot(centred[i], centred[i])
            for j in range(dim):
                size += weights[i] * (points[i, j] != 0.0)
        thickness = max(math.sqrt(0.5 * variance / size), 0.01 * thickness, 1e-12)
        for i in range(count):
            lift(geometry, axis, thickness, stream, positions[i])
    mean = _centre(positions, weights)
    if geometry.kind == SPARSE:
        return Shape(mean, previous.factor, np.zeros(dim), previous.dof, thickness)
    for i in range(count):
        whiten(previous, positions[i])
    inner = Shape(mean, _scatter_factor(positions, weights, effective, len(previous.factor)), axis, 0.0, 0.0)
    first, second = 0.0, 0.0
    for i in range(count):
        whiten(inner, positions[i])
        distance = dot(positions[i], positions[i])
        first, second = first + weights[i] * distance, second + weights[i] * distance**2
    # A Student-t's squared distance has the relative variance 2/d + 2 (1 + 2/d)/(dof - 4).
    excess = second / first**2 - 1.0 - 2.0 / dim if first > 0.0 else 0.0
    dof = 4.0 + 1.0 / max(excess / (2.0 + 4.0 / dim), 1.0 / (4.0 * dim + 10.0))
    factor, shrink = np.zeros(previous.factor.shape), math.sqrt((dof - 1.0) / dof)
    for j in range(dim):
        if len(factor) < dim:
            factor[0, j] = max(shrink * previous.factor[0, j] * inner.factor[0, j], 1e-150)
        else:
            for k in range(j + 1):
                add_scaled(factor[j, : k + 1], shrink * previous.factor[j, k], inner.factor[k])
            factor[j, j] = max(factor[j, j], 1e-150)
    return Shape(mean, factor, axis, dof, thickness)


@kernel
def _centre(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Subtract the weighted mean, and return it."""
    mean = np.zeros(points.shape[1])
    for i in range(len(points)):
        add_scaled(mean, weights[i], points[i])
    for i in range(len(points)):
        add_scaled(points[i], -1.0, mean)
    return mean


@kernel
def _scatter_factor(centred: np.ndarray, weights: np.ndarray, effective: float, rows: int) -> np.ndarray:
    """The Cholesky factor of the shrunk covariance, or for one row its diagonal."""
    count, dim = centred.shape
    scatter, floor = np.zeros((rows, dim)), 1e-4  # points that have not moved shrink the shape a hundredfold at most
    if rows < dim:
        for i in range(count):
            for j in range(dim):
                scatter[0, j] += weights[i] * centred[i, j] ** 2
        for j in range(dim):
            scatter[0, j] = math.sqrt(scatter[0, j] + floor)
        return scatter
    for i in range(count):
        for j in range(dim):
            add_scaled(scatter[j, : j + 1], weights[i] * centred[i, j], centred[i])
    signal = 1e-300
    for j in range(dim):
        scatter[j, j] += floor
        for k in range(j):
            signal += scatter[j, k] ** 2 / (scatter[j, j] * scatter[k, k])
    kept = 1.0 - min(0.5 * dim * (dim - 1) / (effective * signal), dim / (dim + 0.25 * effective))
    for j in range(dim):
        for k in range(j):
            scatter[j, k] *= kept
    cholesky(scatter)
    return scatter


@inline
def position_of(shape: Shape, white: np.ndarray, out: np.ndarray) -> None:
    colour(shape, white, out)
    add_scaled(out, 1.0, shape.mean)


@inline
def white_of(shape: Shape, position: np.ndarray, out: np.ndarray) -> None:
    copy_into(out, position)
    add_scaled(out, -1.0, shape.mean)
    whiten(shape, out)
