"""What a likelihood must provide.

The filter knows only Gaussian rows. A likelihood turns each row into one, its *site*: a response and a weight, such
that weight * (response - signal)^2 / noise stands in for -2 log likelihood.
"""

from typing import Any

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


class Likelihood:
    name: str  # in a saved model
    rule: Any  # a named tuple that implements `site` and `forecast`
    loss: int  # by which the structures are weighed: one of those in `ewa.aggregation.hedge`
    signal_variance: float  # the prior variance of a structure's constant, in the units of the responses
    first_noise: float
    has_noise: bool  # whether the noise is learned; if not, it stays as it starts
    exact: bool  # whether the sites are exact, and so the same whatever the fit

    def scaling(self, y: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        """The centre and the scale by which y is standardised. A scale of 0 says that y has not varied."""
        raise NotImplementedError

    def sites(self, y: np.ndarray, weights: np.ndarray, signal: np.ndarray | None) -> np.ndarray:
        """(rows, 2) for standardised y and the rows' weights. Unless they are exact, they are fitted at this signal."""
        raise NotImplementedError

    def mean(self, signal: np.ndarray) -> np.ndarray:
        """The mean of standardised y at a known signal."""
        raise NotImplementedError

    def intervals(self, predictions: np.ndarray, half_widths: np.ndarray) -> np.ndarray | None:
        """The quantiles (n, 2) of y, given those of its standard deviation's multiple. None if y has none."""
        raise NotImplementedError

    def losses(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError
