"""The public face of the hedges."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from ewa.aggregation.combining import (
    LOG,
    SCORED,
    SECANT_STEP,
    SQUARED,
    VARIANTS,
    Hedges,
    Variant,
    combine_forecasts,
    new_hedges,
)
from ewa.results import row_losses
from samplers.toolkit import BUILT_IN, NO_SCORER, as_array, as_choice, as_loss, as_positive, scorer_of, unmasked


class _LogLoss:
    """Of a probability against a y of 0 or 1, with the methods of a `Loss` that are used here."""

    name = "log"

    def __call__(self, probability: np.ndarray, y: np.ndarray) -> np.ndarray:
        return row_losses(probability, y, log_loss=True)

    def check_labels(self, y: np.ndarray) -> None:
        if (wrong := np.flatnonzero((y != 0) & (y != 1))).size:
            raise ValueError(f"the log loss takes the labels 0 and 1, but y[{wrong[0]}] is {y[wrong[0]]:g}")


@dataclass(frozen=True, eq=False)
class Aggregate:
    """The result of `Aggregator.run`: its predictions, and how they compare with the experts'.

    Losses are means over the rows that have a y and a forecast. In the comparisons, an expert is charged the
    aggregate's prediction where its own is missing.

    Attributes
    ----------
    predictions : ndarray of shape (n,)
        The predictions, each made before its y.
    weights : ndarray of shape (n, K)
        The weights of the K experts that made each prediction.

    Examples
    --------
    >>> result = Aggregator().run([[1.0, -3.0], [1.0, -3.0]], [0.0, 0.0])
    >>> result.expert_losses, result.best_mixture.round(2)
    (array([1., 9.]), array([0.75, 0.25]))
    """

    predictions: np.ndarray
    weights: np.ndarray
    _forecasts: np.ndarray = field(repr=False)
    _y: np.ndarray = field(repr=False)
    _loss: Any = field(repr=False)

    @property
    def loss(self) -> float:
        """The mean loss of the predictions."""
        return self._mean_loss(self.predictions)

    @property
    def average_loss(self) -> float:
        """The loss of the plain average of the forecasts that are there."""
        there = np.isfinite(self._forecasts)
        return self._mean_loss(np.where(there, self._forecasts, 0).sum(axis=1) / np.maximum(there.sum(axis=1), 1))

    @property
    def expert_losses(self) -> np.ndarray:
        """Each expert's mean loss, of shape (K,)."""
        return np.array([self._mean_loss(column) for column in self._filled.T])

    @property
    def best_expert(self) -> int:
        """The column of the expert with the least loss, among those that made a forecast."""
        return int(np.where(np.isfinite(self._forecasts).any(axis=0), self.expert_losses, np.inf).argmin())

    @cached_property
    def best_mixture(self) -> np.ndarray:
        """The fixed weights, of shape (K,) and summing to 1, with the least loss in hindsight.

        They are found by descent from the best expert, so for a loss that is not convex they may be a local best.
        """
        count = self._filled.shape[1]
        least = self.expert_losses[self.best_expert]
        start = np.eye(count)[self.best_expert]
        if not np.isfinite(least):
            return start
        forecasts = self._filled[self._scored]
        y = self._y[self._scored]
        best = forecasts[:, self.best_expert]
        offsets = forecasts - best[:, None]  # weights sum to 1, so a large level cancels here
        lowest = forecasts.min(axis=1)
        highest = forecasts.max(axis=1)
        step = SECANT_STEP * (highest - lowest)

        def slopes(mixed: np.ndarray) -> np.ndarray:
            below = np.maximum(mixed - step, lowest)
            above = np.minimum(mixed + step, highest)
            rises = self._loss(above, y) - self._loss(below, y)
            return np.divide(rises, above - below, out=np.zeros(len(y)), where=above > below) @ offsets / len(y)

        unit = np.abs(slopes(best)).max()
        if not 0 < unit < np.inf:
            return start

        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            mixed = np.clip(best + offsets @ weights, lowest, highest)
            return (self._loss(mixed, y).mean() - least) / unit, slopes(mixed) / unit

        simplex = {"type": "eq", "fun": lambda w: w.sum() - 1, "jac": np.ones_like}
        found = minimize(objective, start, jac=True, bounds=[(0, 1)] * count, constraints=simplex, tol=1e-14)
        weights = np.maximum(found.x, 0)
        return weights / weights.sum() if found.fun < 0 else start

    @property
    def best_mixture_loss(self) -> float:
        """The mean loss of `best_mixture`."""
        return self._mean_loss(self._filled @ self.best_mixture)

    @cached_property
    def _filled(self) -> np.ndarray:
        return np.where(np.isnan(self._forecasts), self.predictions[:, None], self._forecasts)

    @cached_property
    def _scored(self) -> np.ndarray:
        return np.isfinite(self.predictions) & np.isfinite(self._y)

    def _mean_loss(self, predictions: np.ndarray) -> float:
        if not self._scored.any():
            return np.nan
        return float(self._loss(predictions[self._scored], self._y[self._scored]).mean())


class Aggregator:
    """Exponentially weighted aggregation of the forecasts of K experts.

    NaN marks a missing forecast, or a y that is not to be learned. By default the rate and the fixed share are tuned
    online, and under a convex loss the regret grows at most as the square root of the rows, on any stream. A `rate`
    alone gives the textbook weights::

        w_k is proportional to exp(-rate * the summed loss of expert k)

    Parameters
    ----------
    loss : str, Loss or callable, default "squared"
        A `samplers.Loss`, such as `Loss("pinball", 0.9)` for forecasts of a quantile; the name of one; a function of
        (prediction, y); or "log", for probabilities of a target that is 0 or 1.
    rate : float, optional
        A fixed learning rate.
    share : float, optional
        The part of the weight, from 0 to 1, that is spread evenly after each row. With a `rate`, the default is 0.

    Examples
    --------
    >>> y = np.arange(50.0)
    >>> result = Aggregator().run(np.column_stack([y + 0.1, y + 5]), y)
    >>> result.best_expert, bool(result.weights[-1, 0] > 0.9)
    (0, True)
    """

    def __init__(self, *, loss: Any = "squared", rate: float | None = None, share: float | None = None) -> None:
        self.loss = as_choice("loss", loss, ("log", *BUILT_IN)) if isinstance(loss, str) else loss
        self._loss: Any = _LogLoss() if loss == "log" else as_loss(loss)
        self.rate = None if rate is None else as_positive("rate", rate)
        self.share = None if share is None else as_positive("share", share, zero=True)
        if (self.share or 0) > 1:
            raise ValueError(f"share must lie between 0 and 1, not {share}")
        self._hedges: Hedges | None = None
        self._count: int | None = None

    @property
    def weights(self) -> np.ndarray:
        """The weights (K,) for the next row if every forecast is there, which exist once a row has been learned."""
        if self._hedges is None or self._count is None:
            raise ValueError("there are no weights before the first row")
        return combine_forecasts(self._hedges, np.zeros((1, self._count)))[1][0]

    def run(self, forecasts: ArrayLike, y: ArrayLike) -> Aggregate:
        """Predict and learn rows in order, going on from any earlier rows.

        Parameters
        ----------
        forecasts : array_like of shape (n, K)
            The forecasts, with one column for each expert.
        y : array_like of shape (n,)
            The targets.

        Returns
        -------
        Aggregate
            The predictions, weights and losses of these rows.
        """
        table, hedges = self._checked(forecasts)
        y = as_array("y", y, (len(table),), missing=True)
        self._loss.check_labels(np.where(np.isnan(y), 1.0, y))  # every loss takes the label 1
        hedges = hedges.copy()
        scorer = scorer_of(self._loss) if hedges.loss == SCORED else NO_SCORER
        result = Aggregate(*combine_forecasts(hedges, table, y, scorer=scorer), table, y, self._loss)
        vars(self).update(_hedges=hedges, _count=table.shape[1])  # in one step, which Ctrl-C cannot split
        return result

    def predict_one(self, forecasts: ArrayLike) -> float:
        """Combine one row's forecasts, without learning.

        Parameters
        ----------
        forecasts : array_like of shape (K,)
            Each expert's forecast.

        Returns
        -------
        float
            The prediction.
        """
        table, hedges = self._checked(unmasked(forecasts)[None])
        return float(combine_forecasts(hedges, table)[0][0])

    def learn_one(self, forecasts: ArrayLike, y: float) -> None:
        """Update the weights with one row.

        Parameters
        ----------
        forecasts : array_like of shape (K,)
            Each expert's forecast.
        y : float
            The target.
        """
        self.run(unmasked(forecasts)[None], [y])

    def _checked(self, forecasts: ArrayLike) -> tuple[np.ndarray, Hedges]:
        table = as_array("forecasts", forecasts, (None, self._count), missing=True)
        if self.loss == "log" and ((table < 0) | (table > 1)).any():
            raise ValueError("under the log loss every forecast must be a probability, between 0 and 1")
        if self._hedges is not None:
            return table, self._hedges
        if self.rate is not None:
            variants = [Variant(False, self.share or 0.0)]
        else:
            variants = VARIANTS if self.share is None else [Variant(False, self.share), Variant(True, self.share)]
        kind = {"squared": SQUARED, "log": LOG}.get(self._loss.name, SCORED)
        return table, new_hedges(table.shape[1], kind, variants, self.rate or 0.0)
