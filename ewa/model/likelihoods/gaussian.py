"""y = signal + Gaussian noise. A row is its own site."""

from typing import NamedTuple

import numpy as np

from ewa.aggregation.combining import SQUARED
from ewa.model.likelihoods.base import Likelihood, Units, forecast, site
from ewa.model.outliers import winsorised
from ewa.model.scaling import centre_columns, varies
from ewa.results import row_losses
from samplers.toolkit import implements

_FURTHEST = 1e9  # a standardised y is held within this, so that even an outlier's weight fits in float32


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

    def units(self, y: np.ndarray, weights: np.ndarray, dates: np.ndarray) -> Units:
        moderate, _, grain = winsorised(y, dates)
        (centre,), (scale,) = centre_columns(moderate[:, None].copy(), weights)
        if not varies(moderate.min(), moderate.max()):
            return Units(float(centre), 0.0)
        return Units(float(centre), float(scale), grain / float(scale))

    def standardised(self, y: np.ndarray, units: Units) -> np.ndarray:
        if not units.scale:
            return np.zeros(len(y))
        furthest = _FURTHEST * units.scale
        return np.minimum(np.maximum(y - units.centre, -furthest), furthest) / units.scale

    def restored(self, moments: np.ndarray, units: Units, correction: float, largest: np.ndarray) -> np.ndarray:
        spread = units.scale or max(abs(units.centre), 1.0)  # a y that has not varied yet may vary by about its size
        moments[:, 0] = units.centre + units.scale * moments[:, 0]
        moments[:, 1] = spread * np.sqrt(moments[:, 1])
        return moments

    def losses(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return row_losses(predictions, y, log_loss=False)
