"""The uniform law on an l1 sphere.

A sphere has no volume, so a position u stands for the point x = R u/|u|_1, and has the density

    |u|_1^-d exp(-(log |u|_2)^2 / (2 thickness^2)),

under which x is uniform on the sphere and log |u|_2 is an independent Gaussian. Any thickness is exact; one near the
posterior's own width makes u nearly Gaussian, and lets a move cross the sphere's edges without noticing them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import implements, lean_kernel
from samplers._numba.lanes import any_lane, full, view
from samplers._numba.maths import exp, log
from samplers.checks import as_positive
from samplers.kernels.linalg import dot, l1_norm
from samplers.kernels.random import normal_lanes, normals
from samplers.priors.base import ROUNDING, Prior, fill_draws, place, pull_back
from samplers.priors.diamonds import norms, step_around
from samplers.priors.free import (
    MOST_NEWTON_STEPS,
    SOLVED,
    FreeMap,
    free_spread,
    laplace_of,
    laplace_slope,
    log_laplace_jacobian,
    score_of_laplace,
)
from samplers.priors.lines import sweep
from samplers.priors.uniform import fill_uniform

_FASTEST_THINNING = 0.01  # of the last thickness, so that points which have not moved cannot flatten the shell
_THINNEST = 1e-12  # float64 can tell no less


class SphereGeometry(NamedTuple):
    reach: np.ndarray  # the radius, for each coordinate
    thickness: float


@implements(fill_draws, SphereGeometry)
def _fill_draws(sphere: SphereGeometry, stream: np.ndarray, rows: np.ndarray) -> None:
    fill_uniform(sphere.reach, False, stream, rows)


@implements(place, SphereGeometry)
def _place(sphere: SphereGeometry, position: np.ndarray, point: np.ndarray) -> float:
    norm = l1_norm(position)
    if not 0.0 < norm < math.inf:
        return -math.inf
    factor = sphere.reach[0] / norm
    for j in range(len(position)):
        point[j] = factor * position[j]
    depth = 0.5 * math.log(dot(position, position)) / sphere.thickness
    return -len(position) * math.log(norm) - 0.5 * depth * depth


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
        z, x, squares = view(free[k], 0), view(points[k], 0), full(out, 1e-300)
        for j in range(dim):
            squares += z[j] * z[j]
        onto, norm, flux = math.sqrt(dim / squares), full(out, 1e-300), full(out, 1e-300)
        for j in range(dim):
            score = onto * z[j]
            x[j] = laplace_of(score)
            norm, flux = norm + abs(x[j]), flux + score * x[j] / laplace_slope(score)
        factor, log_length = parameters[0, 0] / norm, -log(onto)
        for j in range(dim):
            x[j] = factor * x[j]
        of_direction = log_laplace_jacobian(free[k], onto) + log(flux) - dim * log(norm) - log_volume
        view(out, 0)[k] = of_direction - dim * log_length - dim * (log_length / tuning[0]) * (log_length / tuning[0])


@lean_kernel
def _to_free(
    parameters: np.ndarray, tuning: np.ndarray, points: np.ndarray, free: np.ndarray, stream: np.ndarray
) -> None:
    dim = free.shape[1]
    for k in range(len(free)):
        z, x, factor = view(free[k], 0), view(points[k], 0), full(free, dim / parameters[0, 0])
        for _ in range(MOST_NEWTON_STEPS):  # on the log of the squared length, in the log of the factor
            squares = growth = full(free, 0.0)
            for j in range(dim):
                z[j] = score_of_laplace(factor * x[j])
                squares, growth = squares + z[j] * z[j], growth + 2.0 * z[j] * factor * x[j] / laplace_slope(z[j])
            excess = log(squares * (1.0 / dim))
            if not any_lane(abs(excess) > SOLVED):
                break
            factor *= exp(-excess * squares / growth)
    tuning[0] = min(free_spread(free, tuning[0]), 1.0)
    for k in range(len(free)):
        length = exp(tuning[0] / math.sqrt(2.0 * dim) * normal_lanes(view(stream, 0)))
        for j in range(dim):
            view(free[k], 0)[j] = length * view(free[k], 0)[j]


@implements(pull_back, SphereGeometry)
def _pull_back(sphere: SphereGeometry, position: np.ndarray, gradient: np.ndarray) -> None:
    norm = l1_norm(position)
    square = dot(position, position)
    factor = sphere.reach[0] / norm
    along_signs = (len(position) - factor * dot(gradient, position)) / norm
    outwards = 0.5 * math.log(square) / (sphere.thickness * sphere.thickness * square)
    for j in range(len(position)):
        gradient[j] = factor * gradient[j] + along_signs * np.sign(position[j]) + outwards * position[j]


@implements(sweep, SphereGeometry)
def _sweep(sphere: SphereGeometry, model: Any, block: np.ndarray, stream: np.ndarray) -> None:
    for j in range(len(block)):
        step_around(sphere.reach, model, j, block, stream)
    x, norm = view(block, 0), norms(sphere.reach, block)
    for j in range(len(block)):  # against rounding
        x[j] = x[j] / norm


def directions(points: np.ndarray) -> np.ndarray:
    """The points at a Euclidean length of 1."""
    return points / np.sqrt(np.einsum("ij,ij->i", points, points))[:, None]


def typical_spread(points: np.ndarray, weights: np.ndarray, previous: float) -> float:
    """The standard deviation of one coordinate that is in use, over sqrt 2."""
    centred = points - np.einsum("i,ij->j", weights, points)
    variance = np.einsum("i,ij,ij->", weights, centred, centred)
    in_use = (weights * np.count_nonzero(points, axis=1)).sum()
    return max(math.sqrt(0.5 * variance / in_use), _FASTEST_THINNING * previous, _THINNEST)


class L1Sphere(Prior):
    """Uniform on {x : sum |x_j| = radius}.

    >>> float(abs(L1Sphere(5).sample(rng=0)).sum().round(12))
    1.0
    """

    def __init__(self, dim: int, radius: float = 1.0) -> None:
        super().__init__(dim)
        self.radius = as_positive("radius", radius)
        self.reach = np.full(self.dim, self.radius)
        self.centre = np.zeros(self.dim)
        self.spread = np.full(self.dim, 1 / math.sqrt(self.dim))
        self.thickness = math.sqrt(0.5 / self.dim)
        self.connected = self.has_sweep = self.dim > 1
        self.free_map = FreeMap(self.reach[None], _to_points, _to_free) if self.connected else None
        self.geometry = SphereGeometry(self.reach, self.thickness)

    def arguments(self) -> dict[str, Any]:
        return {"dim": self.dim, "radius": self.radius}

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.abs(np.abs(points).sum(axis=-1) / self.radius - 1) <= ROUNDING

    def with_thickness(self, thickness: float) -> SphereGeometry:
        return self.geometry._replace(thickness=thickness)

    def fit_thickness(self, points: np.ndarray, weights: np.ndarray, previous: float) -> float:
        return typical_spread(directions(points), weights, previous)

    def lift(self, points: np.ndarray, thickness: float, stream: np.ndarray) -> np.ndarray:
        return directions(points) * np.exp(thickness * normals(stream, (len(points), 1)))
