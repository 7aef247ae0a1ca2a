"""Parts of the maps from *free coordinates*, in which a prior is nearly a standard normal law and has no boundary.

A map need not be the exact transport. It is smooth and one to one, and its Jacobian is in the density, so the law is
exact however far that density is from a normal one.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import inline, subroutine
from samplers._numba.lanes import Lanes, any_lane, full, total, view, where
from samplers._numba.maths import exp, log, maximum, minimum

LAPLACE_SLOPE, _BEND = 0.8, 0.35  # z (0.8 + 0.35 |z|) is within 7% of a normal score's Laplace quantile, for |z| < 3
LOGIT_SLOPE, LOGIT_BEND = 1.6, 0.07  # and 1.6 z + 0.07 z^3 is as near its logit (Page 1977)
_THINNEST = 1e-12  # a shell that float64 can still tell
_FASTEST_THINNING = 0.01  # of the last thickness, so that copies of one point cannot flatten a shell
MOST_NEWTON_STEPS = 60  # a guard: an inverse takes under ten as a rule
SOLVED = 1e-13  # the residual at which an inverse is found
_LAST_STEP = SOLVED ** (1 / 3)  # in the law's own units, since Halley's method cubes the error


class FreeMap(NamedTuple):
    """A prior's map, as kernels on blocks (blocks, dim, LANES) that share their signatures with every other prior's.

    to_points(parameters, tuning, free, points, log_densities) writes each point, and the log density of its free
    coordinates, which is -inf where they stand for no point. It is normalised, for the compiled round's evidence.

    to_free(parameters, tuning, retune, points, free, stream) writes free coordinates, drawn from their law given the
    points. With `retune`, it first writes the map's `tuning`, some numbers that suit it to these points.

    pull_back(parameters, tuning, free, points, gradients) does in place what `Prior.pull_back` does.
    """

    parameters: np.ndarray  # a float64 table
    to_points: Any
    to_free: Any
    pull_back: Any = None


@inline
def inner(first: np.ndarray, second: np.ndarray) -> Lanes:
    """Of the vectors in two blocks."""
    summed = full(first, 0.0)
    for j in range(len(first)):
        summed += view(first, 0)[j] * view(second, 0)[j]
    return summed


@inline
def sign_of(z: Lanes) -> Lanes:
    return where(z < 0.0, -1.0, full(z, 1.0))


@inline
def laplace_bend(z: Lanes) -> Lanes:
    """The slope of log laplace_slope(z)."""
    return 2.0 * _BEND * sign_of(z) / laplace_slope(z)


@inline
def laplace_of(z: Lanes) -> Lanes:
    return z * (LAPLACE_SLOPE + _BEND * abs(z))


@inline
def laplace_slope(z: Lanes) -> Lanes:
    return LAPLACE_SLOPE + 2.0 * _BEND * abs(z)


@inline
def score_of_laplace(g: Lanes) -> Lanes:
    return 2.0 * g / (LAPLACE_SLOPE + math.sqrt(LAPLACE_SLOPE * LAPLACE_SLOPE + 4.0 * _BEND * abs(g)))


@subroutine
def log_laplace_jacobian(scores: np.ndarray, factor: Lanes) -> Lanes:
    """The sum of log laplace_slope(factor * z) over a block's coordinates, with one logarithm for every eight."""
    summed = full(scores, 0.0)
    product = full(scores, 1.0)
    for j in range(len(scores)):
        product *= laplace_slope(factor * view(scores, 0)[j])
        if j % 8 == 7 or j == len(scores) - 1:
            summed = summed + log(product)
            product = full(scores, 1.0)
    return summed


@inline
def furthest_gamma(shape: float) -> float:
    """Beyond it, Gamma(shape) has less mass than float64 can tell from none."""
    return shape + 10.0 * math.sqrt(shape) + 40.0


@subroutine
def log_gamma_cdf(shape: float, s: Lanes) -> tuple[Lanes, Lanes]:
    """The log of Gamma(shape)'s distribution function, by its series; and its slope in log s, over the shape."""
    s = minimum(maximum(s, 1e-300), furthest_gamma(shape))
    term = series = full(s, 1.0)
    count = 0
    while any_lane(term > 1e-17 * series):
        for _ in range(4):
            count += 1
            term *= s * (1.0 / (shape + count))
            series += term
    return minimum(shape * log(s) - s + log(series) - math.lgamma(shape + 1.0), 0.0), 1.0 / series


@subroutine
def gamma_quantile(shape: float, log_cdf: Lanes) -> Lanes:
    """By Halley's method in log s, whose step is kept to twice Newton's.

    It starts at Wilson and Hilferty's cube of Polya's normal quantile, or at a bound that is tight in the lower tail.
    """
    cdf = exp(log_cdf)
    ninth = 1.0 / (9.0 * shape)
    size = math.sqrt(maximum(-0.5 * math.pi * (log_cdf + log(maximum(4.0 * (1.0 - cdf), 1e-300))), 0.0))
    cube_root = maximum(1.0 - ninth + math.sqrt(ninth) * where(cdf < 0.5, -size, size), 1e-300)
    lower_bound = (log_cdf + math.lgamma(shape + 1.0)) * (1.0 / shape)
    log_s = maximum(math.log(shape) + 3.0 * log(cube_root), lower_bound)
    for _ in range(MOST_NEWTON_STEPS):
        s = exp(log_s)
        found, slope = log_gamma_cdf(shape, s)
        is_off = abs(log_cdf - found) > SOLVED * (shape - log_cdf)
        newton_step = where(is_off, (log_cdf - found) / (shape * slope), 0.0)
        bend = shape - s - shape * slope  # the second derivative over the first
        log_s = maximum(log_s + newton_step / maximum(1.0 + 0.5 * newton_step * bend, 0.5), lower_bound)
        if not any_lane(abs(newton_step) * (math.sqrt(shape) - bend) > _LAST_STEP):
            break
    return exp(log_s)


@subroutine
def free_spread(blocks: np.ndarray, previous: float) -> float:
    """The root mean variance of the points' coordinates."""
    variance = 0.0
    for j in range(blocks.shape[1]):
        sums = squares = full(blocks, 0.0)
        for k in range(len(blocks)):
            offset = view(blocks[k], 0)[j] - blocks[0, j, 0]
            sums = sums + offset
            squares = squares + offset * offset
        count = len(blocks) * blocks.shape[2]
        variance += (total(squares) / count - (total(sums) / count) ** 2) / blocks.shape[1]
    return max(math.sqrt(max(variance, 0.0)), _FASTEST_THINNING * previous, _THINNEST)


def first_tuning(dim: int) -> np.ndarray:
    """The tuning that suits the prior's own draws: one number, and then one for each coordinate."""
    return np.append(1.0, np.zeros(dim))
