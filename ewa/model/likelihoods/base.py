"""What a likelihood must provide.

The filter knows only Gaussian rows. A likelihood turns each row into one, its *site*: a response and a weight, such
that weight * (response - signal)^2 / noise stands in for -2 log likelihood.
"""

from typing import Any, NamedTuple

import numpy as np

from samplers.toolkit import dispatched


@dispatched
def site(rule: Any, mean: float, variance: float, y: float) -> tuple[float, float]:  # type: ignore[empty-body]
    """The response and weight of a new row, whose signal was N(mean, variance * noise) before its y."""


@dispatched
def forecast(  # type: ignore[empty-body]
    rule: Any, mean: float, signal_variance: float, noisy_variance: float
) -> tuple[float, float]:
    """The mean and variance of y, from those of the signal without and with the noise."""


class Units(NamedTuple):
    """How a likelihood standardises y, learned from past rows alone."""

    centre: float = 0.0
    scale: float = 1.0  # 0 while y has not varied
    grain: float = 0.0  # the least step that the standardised y takes from its median
    floor: float = 0.0  # a small y, which stands in for 0 where y is divided by or its log is taken


class Likelihood:
    name: str  # in a saved model
    rule: Any  # a named tuple that implements `site` and `forecast`
    loss: int  # by which the structures are weighed: one of those in `ewa.aggregation.combining`
    signal_variance: float  # the prior variance of a structure's constant, in the units of the responses
    first_noise: float
    has_noise: bool  # whether the noise is learned, and with it outliers, steps and drift. The sites are then exact
    by_size = False  # whether each task's signal and noise are in proportion to its mean |y|
    extrapolates = True  # whether slopes go on beyond the range seen

    def suits(self, y: np.ndarray, tasks: np.ndarray) -> bool:
        """Whether these rows could gain from it."""
        return True

    def units(self, y: np.ndarray, weights: np.ndarray, dates: np.ndarray) -> Units:
        """The weights sum to 1, and rows of one date have one number in `dates`."""
        return Units()

    def standardised(self, y: np.ndarray, units: Units) -> np.ndarray:
        return y

    def restored(self, moments: np.ndarray, units: Units, correction: float, largest: np.ndarray) -> np.ndarray:
        """The means and standard deviations (n, 2) of y, written over the standardised means and variances.

        `largest` is the largest y before each row.
        """
        return moments

    def correction(self, errors: np.ndarray, variances: np.ndarray, weights: np.ndarray, units: Units) -> float:
        """What `restored` needs to know of the law of these errors, which have these variances."""
        return 1.0

    def sites(self, y: np.ndarray, signal: np.ndarray) -> np.ndarray:
        """The responses and weights (rows, 2) that are fitted at this signal. Only for sites that are not exact."""
        raise NotImplementedError

    def mean(self, signal: np.ndarray) -> np.ndarray:
        """The mean of standardised y at a known signal."""
        return signal

    def losses(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError
