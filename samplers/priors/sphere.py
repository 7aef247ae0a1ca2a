"""The uniform law on an l1 sphere.

A sphere has no volume, so its free coordinates fill a shell, whose direction gives the point. Any thickness is exact.
One near the posterior's own width makes them nearly Gaussian, and lets a move cross the sphere's edges unhindered.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import implements, lean_kernel
from samplers._numba.lanes import any_lane, full, view
from samplers._numba.maths import exp, log
from samplers.checks import as_positive
from samplers.kernels.random import normal_lanes
from samplers.priors.base import ROUNDING, Prior, fill_draws
from samplers.priors.diamonds import norms, step_around
from samplers.priors.free import (
    MOST_NEWTON_STEPS,
    SOLVED,
    FreeMap,
    free_spread,
    inner,
    laplace_bend,
    laplace_of,
    laplace_slope,
    log_laplace_jacobian,
    score_of_laplace,
    sign_of,
)
from samplers.priors.lines import sweep
from samplers.priors.uniform import fill_uniform


class SphereGeometry(NamedTuple):
    reach: np.ndarray  # the radius, for each coordinate


@implements(fill_draws, SphereGeometry)
def _fill_draws(sphere: SphereGeometry, stream: np.ndarray, rows: np.ndarray) -> None:
    fill_uniform(sphere.reach, False, stream, rows)


@lean_kernel
def _to_points(
    parameters: np.ndarray, tuning: np.ndarray, free: np.ndarray, points: np.ndarray, out: np.ndarray
) -> None:
    """The direction of z, at the length sqrt(d), gives Laplace variables and so the point. The length of z is an
    independent log-normal, whose spread is the tuning over sqrt(2 d): a shell, as thick as the points are wide.
    """
    dim = free.shape[1]
    log_volume = dim * math.log(2.0) - math.lgamma(dim) + 0.5 * math.log(math.pi * dim) + math.log(tuning[0])
    for k in range(len(free)):
        z = view(free[k], 0)
        x = view(points[k], 0)
        squares = full(out, 1e-300)
        for j in range(dim):
            squares += z[j] * z[j]
        onto = math.sqrt(dim / squares)
        norm = full(out, 1e-300)
        flux = full(out, 1e-300)
        for j in range(dim):
            score = onto * z[j]
            x[j] = laplace_of(score)
            norm = norm + abs(x[j])
            flux = flux + score * x[j] / laplace_slope(score)
        factor = parameters[0, 0] / norm
        log_length = -log(onto)
        for j in range(dim):
            x[j] = factor * x[j]
        of_direction = log_laplace_jacobian(free[k], onto) + log(flux) - dim * log(norm) - log_volume
        view(out, 0)[k] = of_direction - dim * log_length - dim * (log_length / tuning[0]) * (log_length / tuning[0])


@lean_kernel
def _to_free(
    parameters: np.ndarray, tuning: np.ndarray, retune: bool, points: np.ndarray, free: np.ndarray, stream: np.ndarray
) -> None:
    dim = free.shape[1]
    for k in range(len(free)):
        z = view(free[k], 0)
        x = view(points[k], 0)
        factor = full(free, dim / parameters[0, 0])
        for _ in range(MOST_NEWTON_STEPS):  # on the log of the squared length, in the log of the factor
            squares = growth = full(free, 0.0)
            for j in range(dim):
                z[j] = score_of_laplace(factor * x[j])
                squares = squares + z[j] * z[j]
                growth = growth + 2.0 * z[j] * factor * x[j] / laplace_slope(z[j])
            excess = log(squares * (1.0 / dim))
            if not any_lane(abs(excess) > SOLVED):
                break
            factor *= exp(-excess * squares / growth)
    if retune:
        tuning[0] = min(free_spread(free, tuning[0]), 1.0)
    for k in range(len(free)):
        length = exp(tuning[0] / math.sqrt(2.0 * dim) * normal_lanes(view(stream, 0)))
        for j in range(dim):
            view(free[k], 0)[j] = length * view(free[k], 0)[j]


@lean_kernel
def _pull_back(
    parameters: np.ndarray, tuning: np.ndarray, free: np.ndarray, points: np.ndarray, gradients: np.ndarray
) -> None:
    dim = free.shape[1]
    for k in range(len(free)):
        z = view(free[k], 0)
        gradient = view(gradients[k], 0)
        onto = math.sqrt(dim / (inner(free[k], free[k]) + 1e-300))
        norm = full(free, 1e-300)
        flux = full(free, 1e-300)
        for j in range(dim):
            score = onto * z[j]
            norm = norm + abs(laplace_of(score))
            flux = flux + score * laplace_of(score) / laplace_slope(score)
        inwards = dim - inner(gradients[k], points[k])
        for j in range(dim):  # in the scores, as if their length were free
            score = onto * z[j]
            in_laplace = (parameters[0, 0] * gradient[j] + sign_of(score) * inwards) / norm
            of_flux = score + laplace_of(score) / laplace_slope(score) * (1.0 - score * laplace_bend(score))
            gradient[j] = laplace_slope(score) * in_laplace - laplace_bend(score) - of_flux / flux
        radial = 1.0 - 2.0 * log(onto) / (tuning[0] * tuning[0]) - onto * inner(gradients[k], free[k]) * (1.0 / dim)
        for j in range(dim):
            gradient[j] = onto * (gradient[j] + onto * z[j] * radial)


@implements(sweep, SphereGeometry)
def _sweep(sphere: SphereGeometry, model: Any, block: np.ndarray, stream: np.ndarray) -> None:
    for j in range(len(block)):
        step_around(sphere.reach, model, j, block, stream)
    x = view(block, 0)
    norm = norms(sphere.reach, block)
    for j in range(len(block)):  # against rounding
        x[j] = x[j] / norm


class L1Sphere(Prior):
    """The uniform law on the l1 sphere `{x : sum_j |x_j| = radius}`.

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
    >>> float(abs(L1Sphere(5).sample(rng=0)).sum().round(12))
    1.0
    """

    symmetric = True

    def __init__(self, dim: int, radius: float = 1.0) -> None:
        super().__init__(dim)
        self.radius = as_positive("radius", radius)
        self.reach = np.full(self.dim, self.radius)
        self.spread = self.reach * math.sqrt(2 / (self.dim * (self.dim + 1)))
        self.connected = self.has_sweep = self.dim > 1
        self.free_map = FreeMap(self.reach[None], _to_points, _to_free, _pull_back) if self.connected else None
        self.geometry = SphereGeometry(self.reach)

    def arguments(self) -> dict[str, Any]:
        return {"dim": self.dim, "radius": self.radius}

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.abs(np.abs(points).sum(axis=-1) / self.radius - 1) <= ROUNDING
