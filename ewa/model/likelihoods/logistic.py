"""A 0/1 target whose log odds are the signal. A row's site is the Laplace approximation of its likelihood."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ewa.aggregation.combining import LOG
from ewa.model.likelihoods.base import Likelihood, forecast, site
from ewa.results import row_losses
from samplers.toolkit import implements, inline, lean_kernel

_NEWTON_STEPS = 12  # far from the mode each gains about 1 in log odds, and near it they converge quadratically


class LogisticRule(NamedTuple):
    longest_step: float = 10.0  # in log odds, from the signal to the response: a badly wrong row would overshoot
    least_weight: float = 1e-6  # so that a row's variance stays finite


@inline
def _newton_site(rule: LogisticRule, signal: float, y: float) -> tuple[float, float]:
    p = 1.0 / (1.0 + math.exp(-signal))
    weight = max(p * (1.0 - p), abs(y - p) / rule.longest_step, rule.least_weight)
    return signal + (y - p) / weight, weight


@implements(site, LogisticRule)
def _site(rule: LogisticRule, mean: float, variance: float, y: float) -> tuple[float, float]:
    """At the mode of N(mean, variance) times the likelihood. From 0, Newton's method is monotone."""
    signal = 0.0
    for _ in range(_NEWTON_STEPS):
        p = 1.0 / (1.0 + math.exp(-signal))
        signal -= (signal - mean - variance * (y - p)) / (1.0 + variance * p * (1.0 - p))
    return _newton_site(rule, signal, y)


@implements(forecast, LogisticRule)
def _forecast(rule: LogisticRule, mean: float, signal_variance: float, noisy_variance: float) -> tuple[float, float]:
    """The probit approximation of the mean probability (MacKay 1992)."""
    return 1.0 / (1.0 + math.exp(-mean / math.sqrt(1.0 + signal_variance * math.pi / 8.0))), 0.0


@lean_kernel
def _fill_sites(rule: LogisticRule, signal: np.ndarray, y: np.ndarray, sites: np.ndarray) -> None:
    for i in range(len(y)):
        sites[i, 0], sites[i, 1] = _newton_site(rule, signal[i], y[i])


class Logistic(Likelihood):
    name = "logistic"
    rule = LogisticRule()
    loss = LOG
    signal_variance = 4.0  # log odds vary more widely than a standardised y does
    first_noise = 1.0
    has_noise = False
    extrapolates = False  # log odds that run on would soon be certain

    def sites(self, y: np.ndarray, signal: np.ndarray) -> np.ndarray:
        sites = np.empty((len(y), 2))
        _fill_sites(self.rule, signal, y, sites)
        return sites

    def mean(self, signal: np.ndarray) -> np.ndarray:
        return expit(signal)

    def losses(self, predictions: np.ndarray, y: np.ndarray) -> np.ndarray:
        return row_losses(predictions, y, log_loss=True)
