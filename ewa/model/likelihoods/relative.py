"""y = size * (signal + Gaussian noise), where a task's size is its mean |y|. Unlike a log, it allows any sign."""

import numpy as np

from ewa.model.likelihoods.base import Units
from ewa.model.likelihoods.gaussian import Gaussian
from ewa.model.likelihoods.lognormal import small_value

_SIZED_ROWS = 8  # from which a task's size is known well enough to compare
_LEAST_SPREAD = 0.5  # of the log sizes. Below it, noise by task copes
_LARGEST = 30.0  # times the geometric mean of a task's |y|: the most that one row adds to its size


class Relative(Gaussian):
    name = "relative"
    by_size = True

    def suits(self, y: np.ndarray, tasks: np.ndarray) -> bool:
        counts = np.bincount(tasks)
        known = counts >= _SIZED_ROWS
        if known.sum() < 2 or not y.any():
            return False
        sizes = summed_sizes(y, tasks, small_value(np.abs(y)))[known] / counts[known]
        return bool(np.log(sizes).std() > _LEAST_SPREAD)

    def units(self, y: np.ndarray, weights: np.ndarray, dates: np.ndarray) -> Units:
        plain = super().units(y, weights, dates)
        scale = float(np.hypot(plain.centre, plain.scale))
        return Units(0.0, scale, plain.grain * plain.scale / scale, small_value(np.abs(y)))


def summed_sizes(y: np.ndarray, tasks: np.ndarray, floor: float) -> np.ndarray:
    """Each task's sum of |y|, and the floor, so that a task of zeros has a size too."""
    sizes = np.abs(y)
    typical = np.exp(np.bincount(tasks, np.log(sizes + floor)) / np.bincount(tasks))
    return floor + np.bincount(tasks, np.minimum(sizes, _LARGEST * typical[tasks]))
