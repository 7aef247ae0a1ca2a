"""The law exp(-t x - x^2/2) on x > 0, for any t, on float64 lanes. It is a standard normal's excess over t."""

import math

import numpy as np

from samplers.toolkit import Lanes, exp, inline, interpolating_series, log, polynomial, where

_SCALE = 4.0  # u = 1/(1 + t/_SCALE) maps the half line to (0, 1], where a short polynomial suffices
_DEGREE = 12  # for a relative error of 1e-8
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def _moment_ratio(t: float) -> float:
    """E x^2/E x, for t >= 0. Far out, erfc would cancel, and Laplace's continued fraction converges instead."""
    if t < _SCALE:
        hazard = 2 * math.exp(-t * t / 2) / (_ROOT_TWO_PI * math.erfc(t / math.sqrt(2)))
        return 1 / (hazard - t) - t
    ratio = 0.0
    for k in range(100, 1, -1):
        ratio = k / (t + ratio)
    return ratio


def _scaled_ratios(u: np.ndarray) -> np.ndarray:
    return np.array([_moment_ratio(_SCALE / one - _SCALE) / one for one in u])


_SERIES = interpolating_series(_scaled_ratios, _DEGREE, 0.0, 1.0)


@inline
def upper_tail(t: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """`tail` for t >= 0."""
    u = _SCALE / (_SCALE + t)
    ratio = u * polynomial(u, _SERIES)
    mean = 1.0 / (t + ratio)
    return t + mean, mean, mean * ratio


@inline
def tail(t: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The hazard, which is 1 over the law's mass; E x; and E x^2."""
    hazard, mean, square = upper_tail(abs(t))
    density = exp(-0.5 * t * t)
    lower = density * hazard / (_ROOT_TWO_PI * hazard - density)
    below = t < 0.0
    return where(below, lower, hazard), where(below, lower - t, mean), where(below, 1.0 - t * (lower - t), square)


@inline
def log_mass(t: Lanes) -> Lanes:
    """The log of Mills' ratio, which does not overflow for t far below 0."""
    hazard = upper_tail(abs(t))[0]
    below = t < 0.0
    return where(below, 0.5 * t * t, 0.0) + log(where(below, _ROOT_TWO_PI * hazard - exp(-0.5 * t * t), 1.0) / hazard)
