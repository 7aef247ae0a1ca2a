"""log(y + floor) = signal + Gaussian noise: effects multiply, and the noise grows with y."""

import numpy as np

from ewa.model.likelihoods.base import Units
from ewa.model.likelihoods.gaussian import Gaussian

_MOST_NEGATIVE = 0.01  # the share of the rows that may lie below 0, as refunds and mistakes do. They count as 0
_LEAST_RANGE = 2.0  # between y's deciles, as a ratio. Over less, a log is nearly a straight line
_SMALL = 0.02  # the quantile of the positive y that is the floor. It is 1 for counts that are often 0
_WIDEST = 2.0  # the most variance of a log that raises the mean. More comes from ignorance, and not from the noise
_FURTHEST_RISE = 2.0  # a forecast's limit, times the largest y so far, since exp magnifies a wrong slope


def small_value(sizes: np.ndarray) -> float:
    positive = sizes[sizes > 0]
    rank = int(_SMALL * len(positive))
    return float(np.partition(positive, rank)[rank])


class LogNormal(Gaussian):
    name = "lognormal"
    extrapolates = False

    def suits(self, y: np.ndarray, tasks: np.ndarray) -> bool:
        lowest, low, high = np.quantile(y, [_MOST_NEGATIVE, 0.1, 0.9], method="lower")
        return bool(lowest >= 0 and y.max() > y.min() and (low == 0 or high > _LEAST_RANGE * low) and y.max() > 0)

    def units(self, y: np.ndarray, weights: np.ndarray, dates: np.ndarray) -> Units:
        floor = small_value(y)
        return super().units(_log(y, floor), weights, dates)._replace(floor=floor)

    def standardised(self, y: np.ndarray, units: Units) -> np.ndarray:
        return super().standardised(_log(y, units.floor), units)

    def restored(self, moments: np.ndarray, units: Units, correction: float, largest: np.ndarray) -> np.ndarray:
        variance = np.minimum(units.scale**2 * moments[:, 1], _WIDEST)
        log_mean = units.centre + units.scale * moments[:, 0] + variance / 2 + np.log(correction)
        mean = np.exp(np.minimum(log_mean, np.log(_FURTHEST_RISE * (largest + units.floor))))
        moments[:, 0] = mean - units.floor
        moments[:, 1] = mean * np.sqrt(np.expm1(variance))
        return moments

    def correction(self, errors: np.ndarray, variances: np.ndarray, weights: np.ndarray, units: Units) -> float:
        """The mean of exp(error), over what it would be for Gaussian errors (Duan's smearing)."""
        variances = units.scale**2 * variances
        kept = (variances < _WIDEST) & (weights > 0)
        if not kept.any():
            return 1.0
        return float(np.average(np.exp(units.scale * errors[kept] - variances[kept] / 2), weights=weights[kept]))


def _log(y: np.ndarray, floor: float) -> np.ndarray:
    return np.log(np.maximum(y, 0.0) + floor)
