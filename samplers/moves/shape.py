"""The shape of a target, fitted to weighted points: a Student-t law over positions, which every move steers by.

Sums go through `einsum` and our own kernels, since the last bits of BLAS depend on its thread count.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import inline, lean_kernel
from samplers._numba.lanes import view
from samplers.kernels.blocks import combine, in_blocks, out_of_blocks
from samplers.kernels.linalg import add_scaled, cholesky, dot
from samplers.priors.base import Prior

MAX_DENSE = 200  # above this dimension only the variances are fitted, since a full factor costs more than it gains
_VARIANCE_FLOOR = 1e-4  # of the last fit's: points that have not moved shrink the shape a hundredfold at most
_SMALLEST_SCALE = 1e-150  # whose square is still a float64
_AXIS_POINTS = 4096  # enough to find a principal axis
_AXIS_ITERATIONS = 30  # an axis that takes more is so weak that any direction serves


class Shape(NamedTuple):
    mean: np.ndarray
    factor: np.ndarray  # the scale's lower Cholesky factor (d, d), or its diagonal (1, d)
    axis: np.ndarray  # a symmetric target is fitted on the half x . axis >= 0; otherwise zeros
    dof: float
    thickness: float  # of the prior's shell


def _most_dof(dim: int) -> float:
    """Tails stay this heavy at least: a Gaussian's squared distance then varies only a little less than the t's."""
    return 4.0 * dim + 10.0


def prior_shape(prior: Prior) -> Shape:
    dense = prior.dim <= MAX_DENSE and not prior.sparse
    factor = np.diag(prior.spread) if dense else prior.spread[None].copy()
    return Shape(prior.centre.copy(), factor, np.zeros(prior.dim), _most_dof(prior.dim), prior.thickness)


def fit_shape(
    prior: Prior,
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
    axis = folding_axis(points, weights) if symmetric else np.zeros(prior.dim)
    points = folded(points, axis)
    thickness = prior.fit_thickness(points, weights, previous.thickness)
    if prior.sparse:
        return previous._replace(thickness=thickness)
    positions = prior.lift(points, thickness, stream)
    mean = np.einsum("i,ij->j", weights, positions)
    white = whitened(previous.factor, positions - mean)
    if len(previous.factor) == prior.dim:
        correction = _covariance_factor(white, weights, effective)
        factor = np.einsum("ij,jk->ik", previous.factor, correction)
        np.fill_diagonal(factor, np.maximum(factor.diagonal(), _SMALLEST_SCALE))
    else:
        correction = np.sqrt(np.einsum("i,ij,ij->j", weights, white, white) + _VARIANCE_FLOOR)[None]
        factor = np.maximum(previous.factor * correction, _SMALLEST_SCALE)
    dof = _fit_dof(whitened(correction, white), weights)
    # Halfway between matching the t's scale to the points' and matching its variance.
    return Shape(mean, factor * math.sqrt((dof - 1) / dof), axis, dof, thickness)


def _covariance_factor(centred: np.ndarray, weights: np.ndarray, effective: float) -> np.ndarray:
    """The Cholesky factor of the covariance, with its correlations shrunk by the share of them that is noise."""
    dim = centred.shape[1]
    lower = np.zeros((dim, dim))
    _fill_scatter(np.multiply(centred.T, np.sqrt(weights), order="C"), lower)
    variances = lower.diagonal() + _VARIANCE_FLOOR
    np.fill_diagonal(lower, 0.0)
    signal = np.einsum("jk,jk,j,k->", lower, lower, 1 / variances, 1 / variances) + 1e-300
    noise = 0.5 * dim * (dim - 1) / effective
    most = dim / (dim + 0.25 * effective)  # with many draws for each dimension, even pure noise does no harm
    lower *= 1 - min(noise / signal, most)
    np.fill_diagonal(lower, variances)
    cholesky(lower)
    return lower


@lean_kernel
def _fill_scatter(columns: np.ndarray, lower: np.ndarray) -> None:
    for j in range(len(columns)):
        for k in range(j + 1):
            lower[j, k] = dot(columns[j], columns[k])


def _fit_dof(white: np.ndarray, weights: np.ndarray) -> float:
    """A Student-t's squared distance has the relative variance 2/d + 2 (1 + 2/d)/(dof - 4)."""
    dim = white.shape[1]
    distances = np.einsum("ij,ij->i", white, white)
    mean = float((weights * distances).sum())
    excess = float((weights * distances**2).sum()) / mean**2 - 1 - 2 / dim if mean > 0 else 0.0
    return 4.0 + 1 / max(excess / (2 + 4 / dim), 1 / _most_dof(dim))


def folding_axis(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The points' principal axis through 0, by power iteration, with its largest coordinate positive."""
    stride = 1 + len(points) // _AXIS_POINTS
    points, weights = points[::stride], weights[::stride]
    image = points[np.argmax(weights * np.einsum("ij,ij->i", points, points))]
    axis = np.zeros(points.shape[1])
    for _ in range(_AXIS_ITERATIONS):
        length = math.sqrt((image * image).sum())
        if length == 0 or (axis * image).sum() > (1 - 1e-8) * length:
            break
        axis = image / length
        image = np.einsum("i,ij->j", weights * np.einsum("ij,j->i", points, axis), points)
    return -axis if axis[np.abs(axis).argmax()] < 0 else axis


def folded(points: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """A copy in which each point is on the axis's side."""
    if not axis.any():
        return points.copy()
    return points * np.where(np.einsum("ij,j->i", points, axis) < 0, -1.0, 1.0)[:, None]


def square_factor(shape: Shape) -> np.ndarray:
    return shape.factor if len(shape.factor) == len(shape.mean) else np.diag(shape.factor[0])


def spreads(shape: Shape) -> np.ndarray:
    """Each coordinate's scale."""
    return shape.factor[0] if len(shape.factor) == 1 else np.sqrt((shape.factor**2).sum(axis=1))


def factor_columns(shape: Shape) -> np.ndarray:
    """As `shifted_product` takes them."""
    return shape.factor if len(shape.factor) == 1 else np.ascontiguousarray(shape.factor.T)


def gaussian_shape(prior: Prior, mean: np.ndarray, covariance: np.ndarray) -> Shape:
    """For a law that is known to be nearly this Gaussian. The dimension is MAX_DENSE at most."""
    return Shape(mean, np.linalg.cholesky(covariance), np.zeros(prior.dim), _most_dof(prior.dim), prior.thickness)


def whitened(factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """factor^-1 times each row."""
    if len(factor) < rows.shape[1]:
        return rows / factor
    blocks = in_blocks(rows)
    _solve_blocks(factor, blocks)
    return out_of_blocks(blocks, len(rows))


@lean_kernel
def _solve_blocks(factor: np.ndarray, blocks: np.ndarray) -> None:
    for k in range(len(blocks)):
        x = view(blocks[k], 0)
        for j in range(len(factor)):
            x[j] = (x[j] - combine(blocks[k], factor[j, :j])) * (1.0 / factor[j, j])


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
    if len(shape.factor) == len(out):
        for j in range(len(out)):
            out[j] = 0.0
            add_scaled(out[: j + 1], x[j], shape.factor[j])
    else:
        for j in range(len(out)):
            out[j] = shape.factor[0, j] * x[j]
