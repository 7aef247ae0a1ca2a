"""A structure's features: 1, T_1 .. T_7 of each squashed index, the time's harmonics, and the columns with slopes.

Beyond the range seen, the features go on as straight lines: a slope as it is, and a link along its secant.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from ewa.kernels.chebyshev import SQUASH, squash
from ewa.model.scaling import Clipping
from ewa.model.seasons import fill_harmonics
from samplers.toolkit import dot, inline, subroutine

DEGREE = 7  # with the constant, the paper's dictionary of 8
_SECANT_END = 1.5  # standard deviations of an index to either side, between which most rows lie
_INDEX_RANGE = 7.0  # standard deviations, as of a few thousand Gaussian rows
_HELD = 10.0  # times the reach. A value further out is ever more surely a mistake, such as a code for "missing"
_ENDS = chebvander(squash.py_func(_SECANT_END) * np.array([-1.0, 1.0]), DEGREE)[:, 1:]
SECANTS = (_ENDS[1] - _ENDS[0]) / (2 * _SECANT_END)  # of T_1 .. T_7, in the index


class Drift(NamedTuple):
    """A task's level wanders as a stationary AR(1) process. `persistence` is its correlation over one step."""

    persistence: float = 0.0
    variance: float = 0.0  # in units of the noise


class Design(NamedTuple):
    clipping: Clipping
    thetas: np.ndarray  # (indices, columns), each index of unit variance
    harmonics: np.ndarray  # their numbers, in a seasonal structure
    slopes: np.ndarray  # positions among the columns
    deviation_variances: np.ndarray  # of a task's deviations, in units of the noise: for the leading features
    drift: Drift
    step: float  # of the clock
    time_position: int  # among the columns, of the one that is the time itself; or -1
    reach: float  # ranges of a column, as far as which its slope is followed
    trend: np.ndarray  # the common fit's slope in each column, beyond the range


@inline
def feature_count(design: Design) -> int:
    return 1 + DEGREE * len(design.thetas) + len(design.harmonics) + len(design.slopes)


@inline
def _excess(clipping: Clipping, row: np.ndarray, j: int) -> tuple[float, float]:
    """How far a value lies beyond its column's range: in standard deviations, and in ranges."""
    value = row[clipping.columns[j]]
    excess = value - min(max(value, clipping.low[j]), clipping.high[j])
    return excess / clipping.scale[j], abs(excess) / (clipping.high[j] - clipping.low[j])


@inline
def fill_features(design: Design, row: np.ndarray, time: float, x: np.ndarray, features: np.ndarray) -> None:
    """Write the standardised row and its features."""
    if fill_clipped(design, row, time, x, features):
        extend(design, row, features, np.bool_(False))


@inline
def fill_clipped(design: Design, row: np.ndarray, time: float, x: np.ndarray, features: np.ndarray) -> bool:
    """The same for the nearest row within the range. Returns whether the row lies beyond it."""
    clipping = design.clipping
    if len(design.harmonics):
        fill_harmonics(time, x)
        for j in range(len(design.harmonics)):
            features[1 + DEGREE * len(design.thetas) + j] = x[design.harmonics[j]]
    beyond = False
    for j in range(len(clipping.columns)):
        value = row[clipping.columns[j]]
        clipped = min(max(value, clipping.low[j]), clipping.high[j])
        beyond |= clipped != value
        x[j] = (clipped - clipping.centre[j]) / clipping.scale[j]
    for k in range(len(design.thetas)):
        z = squash(dot(x, design.thetas[k]))
        before = 1.0
        now = z
        for j in range(DEGREE):
            features[1 + k * DEGREE + j] = now
            before, now = now, 2.0 * z * now - before
    features[0] = 1.0
    for j in range(len(design.slopes)):
        features[1 + DEGREE * len(design.thetas) + len(design.harmonics) + j] = x[design.slopes[j]]
    return beyond


@inline
def _followed(design: Design, row: np.ndarray, j: int, to_forecast: bool) -> float:
    """The part of a value's excess that counts, in standard deviations.

    Beyond the reach a forecast stays level, and much further out it sinks back smoothly. A row that is learned there
    is only clipped, since one mistake would otherwise decide the slope.
    """
    excess, ranges = _excess(design.clipping, row, j)
    if ranges <= design.reach:
        return excess
    if not to_forecast or ranges == math.inf:
        return 0.0
    share = design.reach / ranges
    return excess * share * min(_HELD * share, 1.0) ** 2


@subroutine
def extend(design: Design, row: np.ndarray, features: np.ndarray, to_forecast: bool) -> None:
    for k in range(len(design.thetas)):
        further = 0.0
        for j in range(design.thetas.shape[1]):
            further += design.thetas[k, j] * _followed(design, row, j, to_forecast)
        furthest = design.reach * _INDEX_RANGE  # among few rows an index may hardly vary, and so have huge weights
        further = min(max(further, -furthest), furthest)
        for j in range(DEGREE):
            features[1 + k * DEGREE + j] += SECANTS[j] * further
    for j in range(len(design.slopes)):
        features[1 + DEGREE * len(design.thetas) + len(design.harmonics) + j] += _followed(
            design, row, design.slopes[j], to_forecast
        )


@inline
def doubt_beyond(design: Design, row: np.ndarray, task_effect: float) -> float:
    """The standard deviation that extrapolation adds.

    One range out it equals the extrapolated effect: the common fit's, or the task's own if that is larger.
    The time adds none, since every new row is beyond its range, and the drift accounts for that.
    """
    doubt = furthest = 0.0
    for j in range(len(design.trend)):
        excess, ranges = (0.0, 0.0) if j == design.time_position else _excess(design.clipping, row, j)
        if design.trend[j] != 0.0:
            doubt += abs(design.trend[j] * excess) * min(ranges, 1.0)
        furthest = max(furthest, min(ranges, 1.0))
    return min(max(doubt, abs(task_effect) * furthest), 1e100)  # so that its square is finite


def common_trend(design: Design, coefficients: np.ndarray) -> np.ndarray:
    curves = 1 + DEGREE * len(design.thetas)
    trend = coefficients[1:curves].reshape(-1, DEGREE) @ SECANTS @ design.thetas
    trend[design.slopes] += coefficients[curves + len(design.harmonics) :]
    return trend


@inline
def fill_tangents(design: Design, x: np.ndarray, coefficients: np.ndarray, features: np.ndarray) -> None:
    """After the features, write the derivatives in each theta of the fit that has these coefficients."""
    for k in range(len(design.thetas)):
        z = squash(dot(x, design.thetas[k]))
        slope = 0.0
        before, now = 0.0, 1.0  # T_j' = j U_{j-1}
        for j in range(DEGREE):
            slope += coefficients[1 + k * DEGREE + j] * (j + 1) * now
            before, now = now, 2.0 * z * now - before
        slope *= (1.0 - z * z) * (1.0 - z * z) ** 0.5 / SQUASH**0.5
        for j in range(len(x)):
            features[feature_count(design) + k * len(x) + j] = slope * x[j]
