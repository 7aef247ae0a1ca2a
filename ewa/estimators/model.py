"""The whole model, as a function of the rows so far and of nothing else."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ewa.aggregation.hedge import VARIANTS, Hedges, combine_forecasts, new_hedges
from ewa.blas import one_blas_thread
from ewa.estimators import intervals, schedule
from ewa.estimators.history import History
from ewa.estimators.likelihoods import Likelihood
from ewa.estimators.refresh import Refresh
from ewa.estimators.sampled import Resources, SampledIndex
from ewa.estimators.scaling import Scaling, fit_scaling
from ewa.estimators.structure import FORMS, Past, Structure
from samplers.toolkit import Growing

LEVEL = 0.9  # of the intervals that come with learning


class Forecasts(NamedTuple):
    """Means (or probabilities), and the half-widths of their intervals."""

    predictions: np.ndarray
    half_widths: np.ndarray


@dataclass
class Model:
    likelihood: Likelihood
    half_life: float | None
    seed: int
    names: list[str]  # of the structures that may take part
    history: History
    scaling: Scaling
    hedges: Hedges
    multiples: np.ndarray = field(default_factory=intervals.new_multiples)
    structures: dict[str, Structure] = field(default_factory=dict)
    sampled: dict[str, SampledIndex] = field(default_factory=dict)
    rows_at: schedule.RowCounts = field(default_factory=schedule.RowCounts)

    @classmethod
    def start(cls, features: int, likelihood: Likelihood, single: bool, half_life: float | None, seed: int) -> "Model":
        # Without noise, "multi_noise" would be "multi" again.
        names = ["single"] if single else [name for name in FORMS if likelihood.has_noise or name != "multi_noise"]
        y, weights = np.zeros(1), np.ones(1)
        scaling = fit_scaling(np.zeros((1, features)), y, weights, *likelihood.scaling(y, weights))
        hedges = new_hedges(len(names), likelihood.loss, VARIANTS)
        model = cls(likelihood, half_life, seed, names, History.empty(features), scaling, hedges)
        model.structures["single"] = Structure.start("single", likelihood, features)
        model.structures["single"].solve(model.past())
        return model

    def learn(self, X: np.ndarray, y: np.ndarray, labels: Sequence[Hashable], resources: Resources) -> Forecasts:
        """Forecast each row, then learn it."""
        out = Forecasts(np.empty(len(y)), np.empty(len(y)))
        done = 0
        while done < len(y):
            refresh_at = schedule.next_refresh(self.rows_at, self.half_life)
            end = min(done + min(refresh_at - self.rows_at.now, schedule.BLOCK), len(y))
            if not self.scaling.y_scale:  # once y varies for the first time, it needs a scale at once
                differing = np.flatnonzero(y[done:end] != self.scaling.y_centre)
                if len(differing):
                    end = done + int(differing[0]) + 1
                    refresh_at = self.rows_at.now + end - done
            block = slice(done, end)
            out.predictions[block], out.half_widths[block] = self._learn_block(X[block], y[block], labels[block])
            if self.rows_at.now >= refresh_at:
                self.refresh(resources)
            done = end
        return out

    def predict(self, X: np.ndarray, labels: Sequence[Hashable], level: float = LEVEL) -> Forecasts:
        codes = self.history.codes_of(labels)
        moments = {name: structure.predict(self.history, X, codes) for name, structure in self.structures.items()}
        predictions, deviations = self._mix(moments, None)
        return Forecasts(predictions, intervals.multiple(self.multiples, level) * deviations)

    def weights(self) -> dict[str, float]:
        """The structures' weights for the next row."""
        forecasts = np.array([[0.5 if name in self.structures else np.nan for name in self.names]])
        return dict(zip(self.names, combine_forecasts(self.hedges, forecasts)[1][0].tolist(), strict=True))

    def past(self) -> Past:
        return Past(self.history, self.scaling, self.scaling.standardised_y(self.history.y), self._row_weights())

    def refresh(self, resources: Resources, *, final: bool = False) -> None:
        counts = self.rows_at
        restart = schedule.restart_is_due(counts, self.half_life)
        resample = final or restart or schedule.resampling_is_due(counts, len(self.history), self.half_life)
        with one_blas_thread():
            self._forget()
            weights = self._row_weights()
            weights /= weights.sum()
            X, y = self.history.X, self.history.y
            self.scaling = fit_scaling(X, y, weights, *self.likelihood.scaling(y, weights))
            self.structures = dict(self.structures)
            self.sampled = dict(self.sampled)
            rng = np.random.default_rng([self.seed, counts.now])
            Refresh(self.past(), self.structures, self.sampled, resources, rng, resample, restart).run(self.names)
        self.rows_at = counts._replace(
            refresh=counts.now,
            resampling=counts.now if resample else counts.resampling,
            restart=counts.now if restart else counts.restart,
        )

    def rebuild_states(self) -> None:
        """Compute the tasks' filter states from the rows. They get the bits that learning row by row gave them."""
        with one_blas_thread():
            for structure in self.structures.values():
                structure.rebuild_states(self.history)

    def _learn_block(self, X: np.ndarray, y: np.ndarray, labels: Sequence[Hashable]) -> Forecasts:
        self.history.append(X, y, labels)
        standardised = self.scaling.standardised_y(y)
        moments = {name: structure.learn(self.history, standardised) for name, structure in self.structures.items()}
        self.hedges = self.hedges.copy()
        predictions, deviations = self._mix(moments, y)
        if self.scaling.y_scale:
            half_widths = np.empty(len(y))
            self.multiples = self.multiples.copy()
            intervals.track(self.multiples, y - predictions, deviations, half_widths)
        else:
            half_widths = deviations * intervals.multiple(self.multiples, LEVEL)
        self.rows_at = self.rows_at._replace(now=self.rows_at.now + len(y))
        return Forecasts(predictions, half_widths)

    def _mix(self, moments: dict[str, np.ndarray], y: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The mixture's means and standard deviations in y's units. With y, the hedges learn."""
        table = np.full((2, len(moments["single"]), len(self.names)), np.nan)
        for k, name in enumerate(self.names):
            if name in moments:
                table[:, :, k] = moments[name].T
        means, variances = table
        centre, scale = self.scaling.y_centre, self.scaling.y_scale
        predictions, weights = combine_forecasts(self.hedges, centre + scale * means, y)
        variance = np.where(weights > 0, weights * variances, 0.0).sum(axis=1)
        unit = scale or max(abs(centre), 1.0)  # a y that has not varied yet may vary by about its size
        return predictions, unit * np.sqrt(variance)

    def _row_weights(self) -> np.ndarray:
        if self.half_life is None:
            return np.ones(len(self.history))
        ages = np.arange(len(self.history))[::-1]
        return 0.5 ** np.minimum(ages / self.half_life, schedule.OLDEST_HALF_LIVES)

    def _forget(self) -> None:
        """Drop the rows that no longer count, and the tasks that are left with none."""
        if self.half_life is None:
            return
        count = max(int(schedule.HALF_LIVES_KEPT * self.half_life), 2)
        if len(self.history) > count:
            self.history, codes = self.history.latest(count)
            for structure in self.structures.values():
                structure.sites = Growing(structure.sites.values[-count:].copy())
                structure.misfits = Growing(structure.misfits.values[codes])
