"""Prediction intervals that hold their level online, by quantile tracking (Gibbs and Candes 2021).

An interval is the prediction plus or minus a multiple of its standard deviation. For each of a few levels the log of
that multiple rises after a miss and falls after a hit, so that in the long run misses have the right share on any data.
"""

import math

import numpy as np
from scipy.special import ndtri

from samplers.toolkit import lean_kernel

LEVELS = np.array([0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])
_GAUSSIAN = np.log(ndtri(0.5 + LEVELS / 2))
_NINETY = 4  # its place among the levels
_GAIN = 0.5  # of a log multiple, in standard deviations of a miss, over the root of the rows
_FIRST_ROWS = 10.0  # that the Gaussian multiples are worth
_SLOWEST = 0.02  # the gain stops falling at 2,500 rows, so that the intervals can still follow a change
_NARROWEST = -10.0  # a log multiple from which an interval can still come back


def new_multiples() -> np.ndarray:
    """The log multiples, then the number of rows seen."""
    return np.append(_GAUSSIAN, 0.0)


def multiple(multiples: np.ndarray, level: float) -> float:
    """Between and beyond the tracked levels, the correction to the Gaussian multiple is interpolated."""
    ordered = np.maximum.accumulate(multiples[:-1])
    gaussian = math.log(ndtri(0.5 + level / 2))
    return math.exp(np.interp(gaussian, _GAUSSIAN, ordered) + gaussian - np.clip(gaussian, _GAUSSIAN[0], _GAUSSIAN[-1]))


@lean_kernel
def track(multiples: np.ndarray, errors: np.ndarray, deviations: np.ndarray, half_widths: np.ndarray) -> None:
    """Write each row's 90% half-width, then learn from its error."""
    for i in range(len(errors)):
        largest = -math.inf
        multiples[-1] += 1.0
        gain = _GAIN * max(1.0 / math.sqrt(multiples[-1] + _FIRST_ROWS), _SLOWEST)
        for k in range(len(LEVELS)):
            largest = max(largest, multiples[k])
            if k == _NINETY:
                half_widths[i] = math.exp(largest) * deviations[i]
            missed = abs(errors[i]) > math.exp(multiples[k]) * deviations[i]
            step = gain / math.sqrt(LEVELS[k] * (1.0 - LEVELS[k]))
            multiples[k] = max(multiples[k] + step * (missed - (1.0 - LEVELS[k])), _NARROWEST)
