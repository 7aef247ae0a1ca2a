"""The uniform law on a weighted l1 ball, {x : sum_j weights_j |x_j| <= radius}."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers._numba.jit import implements, inline, lean_kernel
from samplers._numba.lanes import LANES, Lanes, full, total, view, where
from samplers._numba.maths import exp, log, minimum
from samplers.checks import MAX_DIM, as_count, as_positive, as_positive_array
from samplers.kernels.random import uniform
from samplers.priors.base import INSIDE, ROUNDING, Prior, fill_draws
from samplers.priors.diamonds import norms, step_around, step_inside
from samplers.priors.free import (
    LAPLACE_SLOPE,
    FreeMap,
    furthest_gamma,
    gamma_quantile,
    inner,
    laplace_bend,
    laplace_of,
    laplace_slope,
    log_gamma_cdf,
    log_laplace_jacobian,
    score_of_laplace,
    sign_of,
)
from samplers.priors.lines import sweep
from samplers.priors.uniform import fill_uniform

_PLAIN = 0.0  # as the map's tuning
_CLEAR_OF_BOUNDARY = 1.7  # standard deviations of the norm. The prior itself has the boundary at 1 of them
_PAIRED_SHARE = 0.5  # of a sweep's steps. Either kind alone is then at most twice as quick


class BallGeometry(NamedTuple):
    reach: np.ndarray  # radius/weights


@implements(fill_draws, BallGeometry)
def _fill_draws(ball: BallGeometry, stream: np.ndarray, rows: np.ndarray) -> None:
    fill_uniform(ball.reach, True, stream, rows)


@inline
def _plain_scale(dim: int) -> float:
    """Free coordinates over x / reach at the centre, where the two maps agree."""
    return math.exp(math.lgamma(dim + 1.0) / dim) / laplace_slope(0.0)


@lean_kernel
def _to_points(
    parameters: np.ndarray, tuning: np.ndarray, free: np.ndarray, points: np.ndarray, out: np.ndarray
) -> None:
    """Laplace variables give the direction. Their norm s is Gamma(d), and the point's is its distribution function to
    the power 1/d. With the tuning _PLAIN, the map is linear instead, and meets the boundary.
    """
    dim = free.shape[1]
    norm_weights = parameters[0]
    plain_slope = 1.0 / _plain_scale(free.shape[1])
    log_volume = dim * math.log(2.0 / laplace_slope(0.0) if tuning[0] == _PLAIN else 2.0)
    for k in range(len(free)):
        z = view(free[k], 0)
        x = view(points[k], 0)
        norm = full(out, 1e-300)
        for j in range(dim):
            x[j] = z[j] * plain_slope if tuning[0] == _PLAIN else laplace_of(z[j])
            norm += abs(x[j])
        if tuning[0] == _PLAIN:
            factor = full(out, 1.0)
            log_density = where(norm <= 1.0, 0.0, full(out, -math.inf))
        else:
            factor = minimum(exp(log_gamma_cdf(float(dim), norm)[0] * (1.0 / dim)), INSIDE) / norm
            log_density = log_laplace_jacobian(free[k], full(out, 1.0)) - norm
            log_density = where(norm < furthest_gamma(dim), log_density, -math.inf)
        for j in range(dim):
            x[j] = x[j] * factor * (1.0 / norm_weights[j])
        view(out, 0)[k] = log_density - log_volume


@lean_kernel
def _to_free(
    parameters: np.ndarray, tuning: np.ndarray, retune: bool, points: np.ndarray, free: np.ndarray, stream: np.ndarray
) -> None:
    """Where the boundary is clear of most points, the plain map is the better: it bends no narrow ridge."""
    dim = free.shape[1]
    norm_weights = parameters[0]
    sums = full(free, 0.0)
    squares = full(free, 0.0)
    for k in range(len(points)):
        norm = _norms(norm_weights, points[k])
        sums = sums + norm
        squares = squares + norm * norm
    mean = total(sums) / (LANES * len(points))
    variance = abs(total(squares) / (LANES * len(points)) - mean * mean)  # which rounding can leave just under 0
    is_clear = mean + _CLEAR_OF_BOUNDARY * math.sqrt(variance) < 1.0
    if retune:
        tuning[0] = _PLAIN if is_clear else 1.0
    is_plain = tuning[0] == _PLAIN
    for k in range(len(points)):
        norm = minimum(_norms(norm_weights, points[k]), INSIDE)
        factor = full(norm, _plain_scale(dim)) if is_plain else gamma_quantile(float(dim), dim * log(norm)) / norm
        for j in range(dim):
            scaled = view(points[k], 0)[j] * norm_weights[j] * factor
            view(free[k], 0)[j] = scaled if is_plain else score_of_laplace(scaled)


@inline
def _norms(norm_weights: np.ndarray, block: np.ndarray) -> Lanes:
    norm = full(block, 1e-200)
    for j in range(len(block)):
        norm += norm_weights[j] * abs(view(block, 0)[j])
    return norm


@lean_kernel
def _pull_back(
    parameters: np.ndarray, tuning: np.ndarray, free: np.ndarray, points: np.ndarray, gradients: np.ndarray
) -> None:
    dim = free.shape[1]
    norm_weights = parameters[0]
    for k in range(len(free)):
        z = view(free[k], 0)
        gradient = view(gradients[k], 0)
        norm = full(free, 1e-300)
        if tuning[0] == _PLAIN:
            plain_slope = 1.0 / _plain_scale(dim)
            for j in range(dim):
                gradient[j] = gradient[j] * (plain_slope / norm_weights[j])
            continue
        for j in range(dim):
            norm += abs(laplace_of(z[j]))
        log_cdf, slope = log_gamma_cdf(float(dim), norm)
        factor = exp(log_cdf * (1.0 / dim)) / norm
        outwards = 1.0 + inner(gradients[k], points[k]) * (slope - 1.0) / norm
        for j in range(dim):
            in_laplace = factor * gradient[j] * (1.0 / norm_weights[j]) + sign_of(z[j]) * outwards
            gradient[j] = laplace_slope(z[j]) * in_laplace - laplace_bend(z[j])


@implements(sweep, BallGeometry)
def _sweep(ball: BallGeometry, model: Any, block: np.ndarray, stream: np.ndarray) -> None:
    """Steps of one coordinate change the norm, and those of two still move where the boundary leaves no room."""
    norm = norms(ball.reach, block)
    for j in range(len(block)):
        if len(block) > 1 and uniform(stream) < _PAIRED_SHARE:
            step_around(ball.reach, model, j, block, stream)
        else:
            norm = step_inside(ball.reach, model, j, norm, block, stream)


class WeightedL1Ball(Prior):
    """The uniform law on the weighted l1 ball `{x : sum_j weights_j |x_j| <= radius}`.

    Parameters
    ----------
    weights : array_like
        Shape (dim,). Each coordinate's weight in the norm, above 0.
    radius : float, default 1.0
        The radius, above 0.

    Attributes
    ----------
    weights : ndarray
        Shape (dim,). The weights.
    radius : float
        The radius.

    Examples
    --------
    >>> WeightedL1Ball([1, 2, 3]).contains([0.0, 0.6, 0.0])
    False
    """

    uniform = symmetric = log_concave = has_sweep = True

    def __init__(self, weights: ArrayLike, radius: float = 1.0) -> None:
        self.weights = as_positive_array("weights", weights, (None,))
        super().__init__(len(self.weights))
        self.radius = as_positive("radius", radius)
        self.reach = self.radius / self.weights
        self.norm_weights = self.weights / self.radius
        self.spread = self.reach * math.sqrt(2 / ((self.dim + 1) * (self.dim + 2)))  # |x_j|/reach_j is Beta(1, d)
        self.geometry = BallGeometry(self.reach)
        self.free_map = FreeMap(self.norm_weights[None], _to_points, _to_free, _pull_back)
        plain_slope = LAPLACE_SLOPE * math.exp(-math.lgamma(self.dim + 1) / self.dim)
        self.linear_map = np.full(1 + self.dim, _PLAIN), self.reach * plain_slope

    def arguments(self) -> dict[str, Any]:
        return {"weights": self.weights, "radius": self.radius}

    def holds(self, points: np.ndarray) -> np.ndarray:
        return (np.abs(points) * self.norm_weights).sum(axis=-1) <= 1 + ROUNDING

    def clearance(self, centre: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return (1 - self.norm_weights @ np.abs(centre)) / (np.abs(steps) @ self.norm_weights)


class L1Ball(WeightedL1Ball):
    """The uniform law on the l1 ball `{x : sum_j |x_j| <= radius}`.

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
    >>> ball = L1Ball(3, radius=2.0)
    >>> bool(ball.contains(ball.sample(100, rng=0)).all())
    True
    """

    def __init__(self, dim: int, radius: float = 1.0) -> None:
        super().__init__(np.ones(as_count("dim", dim, 1, MAX_DIM)), radius)

    def arguments(self) -> dict[str, Any]:
        return {"dim": self.dim, "radius": self.radius}
