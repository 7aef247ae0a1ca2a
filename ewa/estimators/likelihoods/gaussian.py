"""y = signal + Gaussian noise. A row is its own site."""

from typing import NamedTuple

import numpy as np

from ewa.aggregation.hedge import SQUARED
from ewa.estimators.likelihoods.base import Likelihood, forecast, site
from ewa.estimators.scaling import centre_columns, varies
from ewa.results import row_losses
from samplers.toolkit import implements


class GaussianRule(NamedTuple):
    weight: float = 1.0


@implements(site, GaussianRule)
def _site(rule: GaussianRule, mean: float, variance: float, y: float) -> tuple[float, float]:
    return y, rule.weight


@implements(forecast, GaussianRule)
def _forecast(rule: GaussianRule, mean: float, signal_variance: float, noisy_variance: float) -> tuple[float, float]:
    return mean, noisy_variance


class Gaussian(Likelihood):
    name = "gaussian"
    rule = GaussianRule()
    loss = SQUARED
    signal_variance = 1.0
    first_noise = 0.5  # half of y's variance, until the rows say otherwise
    has_noise = True
    exact = True

    def scaling(self, y: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
        (centre,), (scale,) = centre_columns(y[:, None].copy(), weights)
        return float(centre), float(scale) if varies(y.min(), y.max()) else 0.0

    def sites(self, y: np.ndarray, weights: np.ndarray, signal: np.ndarray | None) -> np.ndarray:
        return np.column_stack([y, weights])

    def mean(self, signal: np.ndarray) -> np.ndarray:
        return signal

    def intervals(self, predictions: np.ndarray, half_widths: np.ndarray) -> np.ndarray:
        return np.column_stack([predictions - half_widths, predictions + half_widths])

    def losses(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return row_losses(predictions, y, log_loss=False)
