"""The Dirichlet law on the simplex, whose points are independent Gamma variables over their sum."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers._numba.jit import implements, inline, kernel, lean_kernel
from samplers._numba.lanes import LANES, LaneArray, Lanes, any_lane, full, total, view, where
from samplers._numba.maths import exp, log, maximum, minimum, softplus
from samplers.checks import as_count, as_positive, as_positive_array
from samplers.kernels.random import below, gamma, normal_lanes, uniform, uniforms
from samplers.priors.base import ROUNDING, Prior, fill_draws
from samplers.priors.free import LOGIT_BEND, LOGIT_SLOPE, MOST_NEWTON_STEPS, SOLVED, FreeMap, free_spread, inner
from samplers.priors.lines import advance, open_line, rise, sweep

_SMALLEST = 1e-300  # a weight under this is no longer told from 0
_LEAST_CONCENTRATION, _MOST_CONCENTRATION = 0.02, 1e12  # at the first, one weight in a million is under _SMALLEST
_CONSTANT, _LINEAR, _CUBIC, _OF_SOFTPLUS, _OF_SIGMOID, _SHIFT = range(1, 7)  # the map's rows after the concentrations
_SHARPNESS = 2.0  # of the softplus, which so bends within half a standard deviation of 0
_LONGEST_STEP = 3.0  # of Newton's method in a normal score, which far from the root would overshoot
_DIFFERENCE = 1e-7  # in a normal score, for a second derivative: near the root of float64's precision
_WINDOW = 6.0  # of a slice, in the log odds of two weights, whose prior has tails of the length 1/concentration
_SHRINKAGES = 12  # all lanes wait for the slowest, so one that is still outside after these stays where it is


class SimplexGeometry(NamedTuple):
    concentration: np.ndarray


@implements(fill_draws, SimplexGeometry)
def _fill_draws(simplex: SimplexGeometry, stream: np.ndarray, rows: np.ndarray) -> None:
    """Gamma(a) is Gamma(a + 1) U^(1/a), which is taken in logarithms since it can underflow."""
    for i in range(len(rows)):
        for j, a in enumerate(simplex.concentration):
            rows[i, j] = math.log(gamma(stream, a + 1.0)) + math.log(uniform(stream)) / a
        _softmax(rows[i])


@inline
def _softmax(x: np.ndarray) -> None:
    """In place."""
    top = -math.inf
    mass = 0.0
    for value in x:
        top = max(top, value)
    for j in range(len(x)):
        x[j] = math.exp(x[j] - top)
        mass += x[j]
    for j in range(len(x)):
        x[j] = max(x[j] / mass, _SMALLEST)


@inline
def _log_gamma(parameters: np.ndarray, j: int, z: Lanes) -> tuple[Lanes, Lanes]:
    """Nearly the log of coordinate j's Gamma quantile at the normal score z, up to a constant; and its slope.

    It is a sum of multiples of log softplus(c) and log sigmoid(c), for a cubic c of z.
    """
    cubic = parameters[_CONSTANT, j] + z * (parameters[_LINEAR, j] + parameters[_CUBIC, j] * z * z)
    cubic_slope = parameters[_LINEAR, j] + 3.0 * parameters[_CUBIC, j] * z * z
    small = exp(-abs(cubic))
    inverse = 1.0 / (1.0 + small)
    rest = log(1.0 + small) + (small - ((1.0 + small) - 1.0)) * inverse  # what rounding took is added back
    soft = maximum(cubic, 0.0) + rest
    sigmoid = where(cubic > 0.0, 1.0, small) * inverse
    is_deep = cubic < -40.0  # where the two are equal, and may underflow
    log_soft = where(is_deep, cubic, log(soft))
    ratio = where(is_deep, 1.0, sigmoid / soft)
    of_soft = parameters[_OF_SOFTPLUS, j]
    of_sigmoid = parameters[_OF_SIGMOID, j]
    value = of_soft * log_soft + of_sigmoid * (minimum(cubic, 0.0) - rest) + parameters[_SHIFT, j]
    return value, cubic_slope * (of_soft * ratio + of_sigmoid * (1.0 - sigmoid))


def _map_parameters(a: np.ndarray) -> np.ndarray:
    """From a concentration of 1, a Gamma's cube root is nearly normal (Wilson and Hilferty 1931), and softplus keeps it
    above 0. Below 1, with U the normal distribution function, it is like U^(1/a) near 0 and -log(1 - U) in its tail.
    """
    one = np.ones(len(a))
    middle = _SHARPNESS * 3 * np.sqrt(a)
    small = [0 * one, LOGIT_SLOPE * one, LOGIT_BEND * one, one, 1 / a - 1, 0.4 * np.log(a)]
    large = [middle, _SHARPNESS * one, 0 * one, 3 * one, 0 * one, np.log(a / middle**3)]
    return np.vstack([a, np.where(a < 1, small, large)])


@lean_kernel
def _to_points(
    parameters: np.ndarray, tuning: np.ndarray, free: np.ndarray, points: np.ndarray, out: np.ndarray
) -> None:
    """The centred z gives Gamma variables, and so the point. Its mean is an independent Gaussian.

    The tuning is the spread of sqrt(d) times that mean, and then the log of each Gamma variable's scale. A weight that
    the loss presses against a face is still nearly Gamma, at a smaller scale, and so keeps a normal score.
    """
    dim = free.shape[1]
    whole = 0.0
    log_volume = 0.5 * math.log(2.0 * math.pi * free.shape[1]) + math.log(tuning[0])
    for a in parameters[0]:
        whole = whole + a
        log_volume = log_volume + math.lgamma(a)
    log_volume -= math.lgamma(whole)
    for k in range(len(free)):
        z = view(free[k], 0)
        x = view(points[k], 0)
        mean = full(out, 0.0)
        for j in range(dim):
            mean += z[j] * (1.0 / dim)
        log_density = -0.5 * dim * (mean / tuning[0]) * (mean / tuning[0])
        flux = full(out, 0.0)
        top = full(out, -math.inf)
        for j in range(dim):
            x[j], slope = _log_gamma(parameters, j, z[j] - mean)
            x[j] = x[j] + tuning[1 + j]
            log_density = log_density + log(slope)
            flux = flux + 1.0 / slope
            top = maximum(x[j], top)
        mass = full(out, 0.0)
        for j in range(dim):
            log_density += parameters[0, j] * (x[j] - top)
            x[j] = exp(x[j] - top)
            mass += x[j]
        inverse = 1.0 / mass
        for j in range(dim):
            x[j] = maximum(x[j] * inverse, _SMALLEST)
        view(out, 0)[k] = where(
            abs(top) < math.inf, log_density + log(flux) - whole * log(mass) - log_volume, -math.inf
        )


@kernel
def _to_free(
    parameters: np.ndarray, tuning: np.ndarray, retune: bool, points: np.ndarray, free: np.ndarray, stream: np.ndarray
) -> None:
    """By Newton's method on the centred z and the log of the Gamma variables' sum together."""
    dim = free.shape[1]
    workspace = np.empty((3, free.shape[1], LANES))
    wanted = view(workspace[0], 0)
    gaps = view(workspace[1], 0)
    inverses = view(workspace[2], 0)
    for j in range(dim if retune else 0):
        sums = full(free, _SMALLEST)
        for k in range(len(points)):
            sums += view(points[k], 0)[j]
        tuning[1 + j] = math.log(total(sums) / parameters[0, j])
    for k in range(len(free)):
        z = view(free[k], 0)
        for j in range(dim):
            z[j] = 0.0
            wanted[j] = log(maximum(view(points[k], 0)[j], _SMALLEST)) - tuning[1 + j]
        for _ in range(MOST_NEWTON_STEPS):
            shift = flux = largest = full(free, 0.0)
            for j in range(dim):
                value, slope = _log_gamma(parameters, j, z[j])
                gaps[j] = wanted[j] - value
                inverses[j] = 1.0 / slope
                shift = shift + z[j] + gaps[j] * inverses[j]
                flux = flux + inverses[j]
            for j in range(dim):
                step = (gaps[j] - shift / flux) * inverses[j]
                z[j] = z[j] + minimum(maximum(step, -_LONGEST_STEP), _LONGEST_STEP)
                largest = maximum(abs(step), largest)
            if not any_lane(largest > math.sqrt(SOLVED)):  # the next error is this one's square
                break
    if retune:
        tuning[0] = min(free_spread(free, tuning[0]), 1.0)
    for k in range(len(free)):
        mean = tuning[0] / math.sqrt(dim) * normal_lanes(view(stream, 0))
        for j in range(dim):
            view(free[k], 0)[j] = view(free[k], 0)[j] + mean


@kernel
def _pull_back(
    parameters: np.ndarray, tuning: np.ndarray, free: np.ndarray, points: np.ndarray, gradients: np.ndarray
) -> None:
    dim = free.shape[1]
    whole = parameters[0].sum()
    workspace = np.empty((2, free.shape[1], LANES))
    for k in range(len(free)):
        z = view(free[k], 0)
        gradient = view(gradients[k], 0)
        slopes = view(workspace[0], 0)
        bends = view(workspace[1], 0)
        mean = flux = summed = full(free, 0.0)
        for j in range(dim):
            mean += z[j] * (1.0 / dim)
        for j in range(dim):
            slopes[j] = _log_gamma(parameters, j, z[j] - mean)[1]
            bends[j] = (_log_gamma(parameters, j, z[j] - mean + _DIFFERENCE)[1] / slopes[j] - 1.0) * (1.0 / _DIFFERENCE)
            flux += 1.0 / slopes[j]
        shared = whole - inner(gradients[k], points[k])
        for j in range(dim):
            in_logarithm = view(points[k], 0)[j] * (gradient[j] + shared) - parameters[0, j]
            gradient[j] = view(workspace[0], 0)[j] * in_logarithm + bends[j] * (1.0 / (slopes[j] * flux) - 1.0)
            summed += gradient[j]
        for j in range(dim):
            gradient[j] = gradient[j] - summed * (1.0 / dim) + mean / (tuning[0] * tuning[0])


@inline
def _log_prior(first: float, second: float, odds: Lanes) -> Lanes:
    """Of the log odds of two weights, given their sum."""
    return first * odds - (first + second) * softplus(odds)


@inline
def _trade(simplex: SimplexGeometry, model: Any, j: int, k: int, x: LaneArray, generator: LaneArray) -> None:
    """Share x_j + x_k anew, by slice sampling of their log odds. That reaches any depth towards a face."""
    first = simplex.concentration[j]
    second = simplex.concentration[k]
    zero = full(x, 0.0)
    open_line(model, zero, j, zero + 1.0, k, zero - 1.0)
    both = x[j] + x[k]
    odds = log(maximum(x[j], _SMALLEST)) - log(maximum(x[k], _SMALLEST))
    level = _log_prior(first, second, odds) + log(uniforms(generator))
    window = _WINDOW / min(first, second, 1.0)
    low = odds - window * uniforms(generator)
    high = low + window
    found = odds
    risen = zero
    searching = zero + 1.0
    for _ in range(_SHRINKAGES):
        trial = low + uniforms(generator) * (high - low)
        trial_rise = rise(model, both * exp(-softplus(-trial)) - x[j])[0]
        inside = where(_log_prior(first, second, trial) - trial_rise > level, searching, 0.0) > 0.0
        found = where(inside, trial, found)
        risen = where(inside, trial_rise, risen)
        searching = where(inside, 0.0, searching)
        if not any_lane(searching > 0.0):
            break
        low = where(trial < odds, trial, low)
        high = where(trial < odds, high, trial)
    new = maximum(both * exp(-softplus(-found)), _SMALLEST)
    advance(model, new - x[j], risen)
    x[j], x[k] = new, maximum(both * exp(-softplus(found)), _SMALLEST)


@implements(sweep, SimplexGeometry)
def _sweep(simplex: SimplexGeometry, model: Any, block: np.ndarray, stream: np.ndarray) -> None:
    dim = len(block)
    x = view(block, 0)
    for j in range(dim):
        _trade(simplex, model, j, (j + 1 + below(stream, dim - 1)) % dim, x, view(stream, 0))
    mass = full(block, 0.0)
    for j in range(dim):
        mass += x[j]
    for j in range(dim):  # against rounding
        x[j] = x[j] / mass


class Simplex(Prior):
    """The Dirichlet law on the simplex `{x : x >= 0, sum_j x_j = 1}`.

    Its density is proportional to::

        prod_j x_j**(concentration_j - 1)

    Parameters
    ----------
    dim : int
        The number of coordinates, at least 2.
    concentration : float or array_like, default 1.0
        Shape (dim,). One number, or one for each coordinate, from 0.02 to 1e12. At 1 the law is uniform, and below 1 it
        favours the faces, where few weights are large.

    Attributes
    ----------
    concentration : ndarray
        Shape (dim,). Each coordinate's concentration.

    Examples
    --------
    >>> Simplex(4).sample(100_000, rng=0).mean(axis=0).round(2)
    array([0.25, 0.25, 0.25, 0.25])
    """

    has_sweep = True

    def __init__(self, dim: int, concentration: ArrayLike = 1.0) -> None:
        super().__init__(as_count("dim", dim, 2))
        given = concentration if np.ndim(concentration) else np.full(dim, as_positive("concentration", concentration))
        self.concentration = as_positive_array("concentration", given, (self.dim,))
        least = float(self.concentration.min())
        if least < _LEAST_CONCENTRATION or self.concentration.max() > _MOST_CONCENTRATION:
            limits = f"{_LEAST_CONCENTRATION} and {_MOST_CONCENTRATION:g}"
            raise ValueError(f"concentration must lie between {limits}, or the weights are lost to rounding")
        self.reach = np.ones(self.dim)
        self.centre = self.concentration / self.concentration.sum()
        self.spread = np.sqrt(self.centre * (1 - self.centre) / (self.concentration.sum() + 1))
        self.log_concave = self.has_slow_sweep = least >= 1
        self.free_map = FreeMap(_map_parameters(self.concentration), _to_points, _to_free, _pull_back)
        self.geometry = SimplexGeometry(self.concentration.copy())

    def arguments(self) -> dict[str, Any]:
        alike = (self.concentration == self.concentration[0]).all()
        return {"dim": self.dim, "concentration": float(self.concentration[0]) if alike else self.concentration}

    def holds(self, points: np.ndarray) -> np.ndarray:
        return (points >= 0).all(axis=-1) & (np.abs(points.sum(axis=-1) - 1) <= ROUNDING)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return (np.log(np.maximum(points, _SMALLEST)) * (self.concentration - 1)).sum(axis=-1)

    def extremes(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return X.min(axis=1), X.max(axis=1)
