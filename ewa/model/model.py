"""The whole model, as a function of the rows so far and of nothing else."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ewa.aggregation.hedge import VARIANTS, Hedges, combine_forecasts, new_hedges
from ewa.blas import one_blas_thread
from ewa.model import schedule
from ewa.model.fitting.index_search import Resources
from ewa.model.fitting.refresh import Refresh
from ewa.model.forms import names_for
from ewa.model.history import History
from ewa.model.intervals import ENDS, Intervals, Spreads
from ewa.model.kalman import TRUST
from ewa.model.likelihoods import Likelihood, Units
from ewa.model.scaling import Scaling, fit_scaling
from ewa.model.structure import Past, Structure
from samplers.toolkit import Growing, lean_kernel

_VAGUE = 2.0  # times the typical spread, which structures that are all about right stay within
_SET_ASIDE = 0.5  # a row's trust, averaged over the structures by their weights, under which it is named


class Forecasts(NamedTuple):
    """Means (or probabilities), and quantiles (n, levels), which are NaN for a classifier."""

    predictions: np.ndarray
    quantiles: np.ndarray


@dataclass
class Model:
    likelihood: Likelihood
    half_life: float | None
    seed: int
    names: list[str]  # of the structures that may take part
    history: History
    scaling: Scaling
    hedges: Hedges
    intervals: Intervals
    least_y: float = np.inf
    largest_y: float = -np.inf
    discounts_vague: bool = False  # set by a regressor's first refresh
    structures: dict[str, Structure] = field(default_factory=dict)
    found: frozenset[str] = frozenset()  # the structures whose index a search has confirmed
    rows_at: schedule.RowCounts = field(default_factory=schedule.RowCounts)
    clouds: dict[str, Any] = field(default_factory=dict)  # of the last refresh's indices, drawn when first asked for

    @classmethod
    def start(cls, features: int, likelihood: Likelihood, single: bool, half_life: float | None, seed: int) -> "Model":
        names = ["single"] if single else names_for(likelihood)
        scaling = fit_scaling(np.zeros((1, features)), np.zeros(1), np.ones(1))
        hedges, intervals = new_hedges(len(names), likelihood.loss, VARIANTS), Intervals.start(len(names))
        model = cls(likelihood, half_life, seed, names, History.empty(features), scaling, hedges, intervals)
        model.structures["single"] = Structure.start("single", likelihood, features, indices=1)
        model.structures["single"].solve(model.past())
        return model

    @property
    def units(self) -> Units:
        return self.structures["single"].units

    def learn(
        self, X: np.ndarray, y: np.ndarray, labels: Sequence[Hashable], resources: Resources, *, as_fit: bool = False
    ) -> Forecasts:
        """Forecast each row, then learn it. `as_fit` refreshes less often, and last after all rows."""
        out = Forecasts(np.empty(len(y)), np.empty((len(y), len(ENDS))))
        done = 0
        while done < len(y):
            refresh_at = schedule.next_refresh(self.rows_at, self.half_life, len(y) if as_fit else None)
            end = min(done + max(min(refresh_at - self.rows_at.now, schedule.BLOCK), 1), len(y))
            if not self.units.scale:  # once y varies for the first time, it needs a scale at once
                differing = np.flatnonzero(y[done:end] != self.units.centre)
                if len(differing):
                    end = done + int(differing[0]) + 1
                    refresh_at = self.rows_at.now + end - done
            block = slice(done, end)
            out.predictions[block], out.quantiles[block] = self._learn_block(X[block], y[block], labels[block])
            if self.rows_at.now >= refresh_at or (as_fit and end == len(y)):
                self.refresh(resources, final=as_fit and end == len(y))
            done = end
        return out

    def predict(self, X: np.ndarray, labels: Sequence[Hashable], levels: np.ndarray = ENDS) -> Forecasts:
        codes, largest = self.history.codes_of(labels), np.array([self.largest_y])
        moments = {name: one.predict(self.history, X, codes, largest) for name, one in self.structures.items()}
        means, deviations = self._as_table(moments)
        floors = _floors(np.array([self.least_y]))
        predictions = self._combined(means, deviations, floors)
        spreads = None
        if self.likelihood.has_noise and len(levels):
            spreads = self.intervals.spreads(_around(predictions, means, deviations), codes)
        return Forecasts(predictions, self._quantiles(predictions, spreads, levels, floors))

    def weights(self) -> dict[str, float]:
        """The structures' weights for the next row."""
        forecasts = np.array([[0.5 if name in self.structures else np.nan for name in self.names]])
        return dict(zip(self.names, combine_forecasts(self.hedges, forecasts)[1][0].tolist(), strict=True))

    def set_aside(self, first: int = 0) -> np.ndarray:
        """The remembered rows, from this one on, that the structures with most of the weight take for wild."""
        trusts = {name: one.sites.values[first:, TRUST] for name, one in self.structures.items()}
        if not self.likelihood.has_noise or all(trust.min(initial=1.0) == 1 for trust in trusts.values()):
            return np.empty(0, np.int64)
        weights = self.weights()
        return first + np.flatnonzero(sum(weights[name] * trust for name, trust in trusts.items()) < _SET_ASIDE)

    def past(self, history: History | None = None) -> Past:
        history = self.history if history is None else history
        weights = self._row_weights(len(history))
        return Past(history, self.scaling, weights, float(weights.sum()))

    def row_count(self, rows: int) -> float:
        """What so many rows count for, once the older ones have faded."""
        return float(self._row_weights(rows).sum())

    def refresh(self, resources: Resources, *, final: bool = False) -> None:
        counts, weights = self.rows_at, self.weights()
        restart = schedule.restart_is_due(counts, self.half_life)
        with one_blas_thread():
            self._forget()
            row_weights = self._row_weights(len(self.history))
            self.scaling = fit_scaling(self.history.X, self.history.y, row_weights / row_weights.sum())
            self.structures = dict(self.structures)
            restart |= final and not schedule.support_has_settled(row_weights.sum(), len(self.scaling.indexed))
            found = set() if self.half_life else set(self.found)  # what forgets may move anywhere
            rng = np.random.default_rng([self.seed, counts.now])
            Refresh(self.past(), self.structures, found, weights, resources, rng, restart).run(self.names)
        self.found, self.clouds = frozenset(found), {}
        self.intervals = self.intervals.refreshed()
        self.least_y = float(self.history.y.min())
        self.discounts_vague = self.likelihood.has_noise
        self.rows_at = counts._replace(refresh=counts.now, restart=counts.now if restart else counts.restart)

    def rebuild_states(self) -> None:
        """Compute the tasks' filter states from the rows. They get the bits that learning row by row gave them."""
        with one_blas_thread():
            for structure in self.structures.values():
                structure.rebuild_states(self.history)

    def _learn_block(self, X: np.ndarray, y: np.ndarray, labels: Sequence[Hashable]) -> Forecasts:
        self.history.append(X, y, labels)
        least = np.minimum.accumulate(np.append(self.least_y, y))
        largest = np.maximum.accumulate(np.append(self.largest_y, y))
        floors = _floors(least[:-1])
        moments = {name: one.learn(self.history, y, largest[:-1]) for name, one in self.structures.items()}
        means, deviations = self._as_table(moments)
        self.hedges = self.hedges.copy()
        predictions = self._combined(means, deviations, floors, y)
        spreads = None
        if self.likelihood.has_noise:
            errors = y - predictions if self.units.scale else np.full(len(y), np.nan)
            tasks = np.ascontiguousarray(self.history.tasks[-len(y) :])
            deviations = _around(predictions, means, deviations)
            self.intervals, spreads = self.intervals.learned(deviations, tasks, errors, floors - predictions)
        self.least_y, self.largest_y = float(least[-1]), float(largest[-1])
        self.rows_at = self.rows_at._replace(now=self.rows_at.now + len(y))
        return Forecasts(predictions, self._quantiles(predictions, spreads, ENDS, floors))

    def _combined(
        self, means: np.ndarray, deviations: np.ndarray, floors: np.ndarray, y: np.ndarray | None = None
    ) -> np.ndarray:
        """The structures' forecasts as one. With y, the hedges learn."""
        means = np.maximum(means, floors[:, None])
        # Errors count in units of the least spread that is forecast for their row, so that a small task counts too.
        units = np.fmin.reduce(deviations, axis=1) if self.likelihood.has_noise else None
        predictions, weights = combine_forecasts(self.hedges, means, y, units)
        if self.discounts_vague:
            _discount_vague(means, deviations, weights, predictions)
        return np.maximum(predictions, floors)

    def _as_table(self, moments: dict[str, np.ndarray]) -> np.ndarray:
        """The means and the standard deviations, (2, rows, structures), with NaN for a structure that is not there."""
        table = np.full((2, len(moments["single"]), len(self.names)), np.nan)
        for k, name in enumerate(self.names):
            if name in moments:
                table[:, :, k] = moments[name].T
        return table

    def _quantiles(
        self, predictions: np.ndarray, spreads: Spreads | None, levels: np.ndarray, floors: np.ndarray
    ) -> np.ndarray:
        if spreads is None:
            return np.full((len(predictions), len(levels)), np.nan)
        return np.maximum(predictions[:, None] + self.intervals.offsets(spreads, levels), floors[:, None])

    def _row_weights(self, rows: int) -> np.ndarray:
        if self.half_life is None:
            return np.ones(rows)
        return 0.5 ** np.minimum(np.arange(rows)[::-1] / self.half_life, schedule.OLDEST_HALF_LIVES)

    def _forget(self) -> None:
        """Drop the rows that no longer count, and the tasks that are left with none."""
        if self.half_life is None:
            return
        count = max(int(schedule.HALF_LIVES_KEPT * self.half_life), 2)
        if len(self.history) > count:
            self.history, codes = self.history.latest(count)
            for structure in self.structures.values():
                structure.sites = Growing(structure.sites.values[-count:].copy())
                structure.tallies = Growing(structure.tallies.values[codes])
            if self.likelihood.has_noise:
                self.intervals = replace(self.intervals, records=Growing(self.intervals.records.values[codes]))


@lean_kernel
def _discount_vague(means: np.ndarray, deviations: np.ndarray, weights: np.ndarray, predictions: np.ndarray) -> None:
    """Weigh a structure by its precision too, where its spread is far wider than the others'.

    In a small task, one that only knows the noise of the large ones is off by so much that even 1% of it would show.
    """
    for i in range(len(means)):
        log_typical = 0.0
        for k in range(means.shape[1]):
            if weights[i, k] > 0.0:
                log_typical += weights[i, k] * math.log(max(deviations[i, k], 1e-300))
        widest = _VAGUE * math.exp(log_typical)
        mass = shift = 0.0
        for k in range(means.shape[1]):
            if weights[i, k] > 0.0:
                weight = weights[i, k] * (widest / max(deviations[i, k], widest)) ** 2
                mass += weight
                shift += weight * (means[i, k] - predictions[i])
        predictions[i] += shift / mass


def _around(predictions: np.ndarray, means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """How far each structure expects y to lie from the prediction, which need not be its own."""
    return np.hypot(deviations, means - predictions[:, None])


def _floors(least_y: np.ndarray) -> np.ndarray:
    """No forecast is negative while no y has been."""
    return np.where((least_y >= 0) & (least_y < np.inf), 0.0, -np.inf)
