"""The two strengths that the general rule learns for each environment.

The one *to predict* is tried on rows that are held out, and becomes small once phi is good, or when a task has too few
rows to generalise from. phi would then hardly move, so it follows a second fit, with a strength *to fit* the rows.
"""

import math
from typing import NamedTuple

import numpy as np

from dcml_bridge.learners.base import BaseLearner, Rows, Task

# All of these were set by hand, on curves and images.
_HELD_OUT_SHARE = 0.25
_TRIAL_FACTOR = 1.5  # the two strengths of a trial are this far below and above the present one
_FIRST_MOVE = 0.7  # of the log strength, after the first trial. The k-th moves it by this over sqrt(k)
_SETTLING_TRIALS = 30  # k stops here, so that the strength can still follow an environment that phi is learning
_SETTLED_CHANCE = 1 / 3  # of a trial after those. A trial costs two fits
_FITTED_SHARE = 0.15  # of its loss at phi, which the fit of a task should leave
_FITTING_FACTOR = 1.2  # by which the strength to fit moves after each task
_WIDEST_RATIO = 1e4  # of the two strengths. It stops the stronger where no strength leaves so little
_LADDER = 4.0 ** np.arange(-20, 21)  # for the very first strength, whatever the units of X and the loss
_CLEAR_RISE = 1.01  # a loss this many times another differs by more than rounding


class Fit(NamedTuple):
    weights: np.ndarray
    risk: float  # infinite or NaN if the learner diverged


def fit(base: BaseLearner, rows: Rows, phi: np.ndarray, strength: float, rng: np.random.Generator) -> Fit:
    """A strength that is only being tried may be too large, so divergence is a result here, and no error."""
    with np.errstate(over="ignore", invalid="ignore"):
        weights = np.array(base.solve_task(Task(rows.X, rows.y, phi, strength, len(rows.X)), rng), dtype=np.float64)
        if weights.shape != phi.shape:
            raise ValueError(f"the base learner's weights have the shape {weights.shape}, and phi has {phi.shape}")
        return Fit(weights, _risk(base, rows, weights))


def _risk(base: BaseLearner, rows: Rows, weights: np.ndarray) -> float:
    risk = base.risk(rows.X, rows.y, weights) if np.isfinite(weights).all() else math.inf
    return math.inf if math.isnan(risk) else risk


class Strengths(NamedTuple):
    to_predict: float
    to_fit: float
    trials: int = 0
    mean_square: float = 0.0  # of the recent trials' verdicts, which gives them their unit

    @classmethod
    def first(cls, base: BaseLearner, rows: Rows, phi: np.ndarray, rng: np.random.Generator) -> "Strengths":
        """The least that halves the task's loss, or else the one that lowers it most."""
        at_phi = base.risk(rows.X, rows.y, phi)
        least = at_phi
        best = 1.0
        for strength in _LADDER.tolist():
            risk = fit(base, rows, phi, strength, rng).risk
            if risk * _CLEAR_RISE < least:
                least = risk
                best = strength
            if risk <= at_phi / 2 or risk > _CLEAR_RISE * least:
                break
        return cls(best, best)

    def after_trial(self, base: BaseLearner, rows: Rows, phi: np.ndarray, rng: np.random.Generator) -> "Strengths":
        """Hold some rows out, fit the rest with a weaker and a stronger strength, and move towards the better."""
        if len(rows.X) < 2 or (self.trials == _SETTLING_TRIALS and rng.random() > _SETTLED_CHANCE):
            return self
        parts = np.split(rng.permutation(len(rows.X)), [math.ceil(_HELD_OUT_SHARE * len(rows.X))])
        held_out, kept = (Rows(rows.X[part], rows.y[part], rows.shape) for part in parts)
        weaker = _risk(base, held_out, fit(base, kept, phi, self.to_predict / _TRIAL_FACTOR, rng).weights)
        stronger = _risk(base, held_out, fit(base, kept, phi, self.to_predict * _TRIAL_FACTOR, rng).weights)
        if math.isinf(weaker + stronger):
            return self.weakened()
        trials = min(self.trials + 1, _SETTLING_TRIALS)
        if weaker == stronger:
            return self._replace(trials=trials)
        verdict = (weaker - stronger) / (weaker + stronger)
        mean_square = self.mean_square + (verdict**2 - self.mean_square) / trials
        move = _FIRST_MOVE / math.sqrt(trials) * verdict / math.sqrt(mean_square)
        return self._replace(to_predict=self.to_predict * math.exp(move), trials=trials, mean_square=mean_square)

    def weakened(self) -> "Strengths":
        """After the learner diverged."""
        return self._replace(to_predict=self.to_predict / 2, to_fit=self.to_fit / 2)

    def after_fit(self, at_phi: float, fitted: float) -> "Strengths":
        """A loss that rose shows too large a strength, as one that fell too far does."""
        is_too_weak = _FITTED_SHARE * at_phi < fitted <= at_phi
        to_fit = self.to_fit * _FITTING_FACTOR if is_too_weak else self.to_fit / _FITTING_FACTOR
        return self._replace(to_fit=min(max(to_fit, self.to_predict), _WIDEST_RATIO * self.to_predict))
