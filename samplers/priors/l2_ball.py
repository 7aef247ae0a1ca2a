"""The uniform law on a Euclidean ball.

Its free coordinates are standard normals z. They give the direction, and |z|^2/2 is Gamma(d/2), whose distribution
function to the power 1/d gives the length.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import implements, inline, lean_kernel
from samplers._numba.lanes import Lanes, full, view, where
from samplers._numba.maths import exp, log, minimum
from samplers.checks import as_positive
from samplers.kernels.linalg import dot
from samplers.kernels.random import fill_normal, uniform
from samplers.priors.base import INSIDE, ROUNDING, Prior, fill_draws
from samplers.priors.free import FreeMap, furthest_gamma, gamma_quantile, inner, log_gamma_cdf


class L2BallGeometry(NamedTuple):
    radius: float


@implements(fill_draws, L2BallGeometry)
def _fill_draws(ball: L2BallGeometry, stream: np.ndarray, rows: np.ndarray) -> None:
    fill_normal(stream, rows)
    for i in range(len(rows)):
        factor = ball.radius * uniform(stream) ** (1.0 / rows.shape[1]) / math.sqrt(dot(rows[i], rows[i]))
        for j in range(rows.shape[1]):
            rows[i, j] *= factor


@inline
def _stretch(radius: float, dim: int, squares: Lanes) -> tuple[Lanes, Lanes]:
    """|x|/|z|, and the slope of log |x| in log |z|."""
    log_cdf, slope = log_gamma_cdf(0.5 * dim, 0.5 * squares)
    return radius * minimum(exp(log_cdf * (1.0 / dim)), INSIDE) / math.sqrt(squares), slope


@lean_kernel
def _to_points(
    parameters: np.ndarray, tuning: np.ndarray, free: np.ndarray, points: np.ndarray, out: np.ndarray
) -> None:
    dim = free.shape[1]
    for k in range(len(free)):
        squares = inner(free[k], free[k]) + 1e-200
        stretch = _stretch(parameters[0, 0], dim, squares)[0]
        for j in range(dim):
            view(points[k], 0)[j] = stretch * view(free[k], 0)[j]
        log_density = -0.5 * (squares + dim * math.log(2.0 * math.pi))
        view(out, 0)[k] = where(0.5 * squares < furthest_gamma(0.5 * dim), log_density, full(out, -math.inf))


@lean_kernel
def _to_free(
    parameters: np.ndarray, tuning: np.ndarray, retune: bool, points: np.ndarray, free: np.ndarray, stream: np.ndarray
) -> None:
    dim = free.shape[1]
    for k in range(len(free)):
        length = math.sqrt(inner(points[k], points[k]) + 1e-200)
        half_squares = gamma_quantile(0.5 * dim, dim * log(minimum(length * (1.0 / parameters[0, 0]), INSIDE)))
        for j in range(dim):
            view(free[k], 0)[j] = view(points[k], 0)[j] * (math.sqrt(2.0 * half_squares) / length)


@lean_kernel
def _pull_back(
    parameters: np.ndarray, tuning: np.ndarray, free: np.ndarray, points: np.ndarray, gradients: np.ndarray
) -> None:
    for k in range(len(free)):
        squares = inner(free[k], free[k]) + 1e-200
        gradient = view(gradients[k], 0)
        stretch, slope = _stretch(parameters[0, 0], free.shape[1], squares)
        outwards = 1.0 + inner(gradients[k], points[k]) * (slope - 1.0) / squares
        for j in range(free.shape[1]):
            gradient[j] = stretch * gradient[j] + outwards * view(free[k], 0)[j]


class L2Ball(Prior):
    """The uniform law on the Euclidean ball `{x : sum_j x_j^2 <= radius^2}`.

    Parameters
    ----------
    dim : int
        The number of coordinates.
    radius : float, default 1.0
        The radius, above 0.

    Attributes
    ----------
    radius : float
        The radius.

    Examples
    --------
    >>> L2Ball(2).contains([0.7, 0.7])
    True
    """

    symmetric = log_concave = True

    def __init__(self, dim: int, radius: float = 1.0) -> None:
        super().__init__(dim)
        self.radius = as_positive("radius", radius)
        self.geometry = L2BallGeometry(self.radius)
        self.free_map = FreeMap(np.array([[self.radius]]), _to_points, _to_free, _pull_back)
        self.spread = np.full(self.dim, self.radius / math.sqrt(self.dim + 2))
        self.reach = np.full(self.dim, self.radius)

    @property
    def usual_reach(self) -> np.ndarray:  # type: ignore[override]
        return np.full(self.dim, self.radius * math.sqrt(self.dim))

    def arguments(self) -> dict[str, Any]:
        return {"dim": self.dim, "radius": self.radius}

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points, axis=-1) <= self.radius * (1 + ROUNDING)

    def extremes(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        largest = self.radius * np.linalg.norm(X, axis=1)
        return -largest, largest
