"""The whole model, as a function of the rows so far and of nothing else."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ewa.aggregation.aggregator import VARIANTS
from ewa.aggregation.hedge import LOG, SQUARED, Hedges, combine_forecasts, new_hedges
from ewa.blas import one_blas_thread
from ewa.growing import Growing
from ewa.model import intervals
from ewa.model.history import History
from ewa.model.refresh import Refresh
from ewa.model.sampled import Resources, SampledIndex
from ewa.model.scaling import Scaling, fit_scaling
from ewa.model.structure import FORMS, Past, Structure

HALF_LIVES_KEPT = 8
_BLOCK = 16_384  # rows between two looks at the clock and at Ctrl-C


class Forecasts(NamedTuple):
    """Means (or probabilities), and the half-widths of their intervals."""

    predictions: np.ndarray
    half_widths: np.ndarray


@dataclass
class Engine:
    binary: bool
    half_life: float | None
    seed: int
    names: list[str]
    history: History
    scaling: Scaling
    hedges: Hedges
    multiples: np.ndarray = field(default_factory=intervals.new_multiples)
    structures: dict[str, Structure] = field(default_factory=dict)
    samples: dict[str, SampledIndex] = field(default_factory=dict)
    seen: int = 0
    refreshed: int = 0  # the row count at the last refresh
    resampled: int = 0
    challenged: int = 0

    @classmethod
    def start(cls, features: int, binary: bool, single: bool, half_life: float | None, seed: int) -> "Engine":
        names = ["single"] if single else [name for name in FORMS if not (binary and name == "multi_noise")]
        scaling = fit_scaling(np.zeros((1, features)), np.zeros(1), np.ones(1), binary)
        hedges = new_hedges(len(names), LOG if binary else SQUARED, VARIANTS)
        engine = cls(binary, half_life, seed, names, History.empty(features), scaling, hedges)
        single_index = engine.structures["single"] = Structure.start("single", binary, features)
        single_index.solve(engine.past())
        return engine

    def learn(
        self,
        X: np.ndarray,
        y: np.ndarray,
        labels: Sequence[Hashable],
        resources: Resources,
        report: Callable[[int], None] | None = None,
    ) -> Forecasts:
        """Forecast each row, then learn it."""
        out, done = Forecasts(np.empty(len(y)), np.empty(len(y))), 0
        while done < len(y):
            end = min(done + min(self._next_refresh() - self.seen, _BLOCK), len(y))
            unscaled = not self.scaling.y_scale
            if unscaled and (differs := np.flatnonzero(y[done:end] != self.scaling.y_centre)).size:
                end = done + differs[0] + 1  # y varies for the first time, and needs a scale at once
            block = slice(done, end)
            out.predictions[block], out.half_widths[block] = self._learn_block(X[block], y[block], labels[block])
            if self.seen >= self._next_refresh() or (unscaled and y[end - 1] != self.scaling.y_centre):
                self.refresh(resources)
            if report is not None:
                report(end - done)
            done = end
        return out

    def predict(self, X: np.ndarray, labels: Sequence[Hashable], level: float = 0.9) -> Forecasts:
        codes = np.array([self.history.codes.get(label, -1) for label in labels], dtype=np.int64)
        moments = {name: structure.predict(self.history, X, codes) for name, structure in self.structures.items()}
        predictions, deviations, _ = self._mix(moments, None)
        return Forecasts(predictions, intervals.multiple(self.multiples, level) * deviations)

    def weights(self) -> dict[str, float]:
        """The structures' weights for the next row."""
        forecasts = np.array([[0.5 if name in self.structures else np.nan for name in self.names]])
        return dict(zip(self.names, combine_forecasts(self.hedges, forecasts)[1][0].tolist(), strict=True))

    def past(self) -> Past:
        y = self.history.y.values
        return Past(self.history, self.scaling, self._standardised(y), self._row_weights())

    def refresh(self, resources: Resources, *, final: bool = False) -> None:
        span = self.half_life or np.inf
        challenge = self.seen - self.challenged >= min(max(self.challenged, 16), max(2 * span, 64))
        resample = (
            final or challenge or len(self.history) <= 4096 or self.seen - self.resampled > min(self.seen / 4, span)
        )
        with one_blas_thread():
            self._forget()
            self.scaling = fit_scaling(self.history.X.values, self.history.y.values, self._row_weights(), self.binary)
            rng = np.random.default_rng([self.seed, self.seen])
            Refresh(self.past(), self.structures, self.samples, resources, rng, resample, challenge).run(self.names)
        self.refreshed = self.seen
        self.resampled, self.challenged = (
            (self.seen if resample else self.resampled),
            (self.seen if challenge else self.challenged),
        )

    def _next_refresh(self) -> int:
        gap = self.refreshed // (8 if self.refreshed < 50_000 else 3)
        return self.refreshed + max(1, min(gap, max(int((self.half_life or gap) / 2), 16) if self.half_life else gap))

    def _learn_block(self, X: np.ndarray, y: np.ndarray, labels: Sequence[Hashable]) -> Forecasts:
        self.history.append(X, y, labels)
        standardised = self._standardised(y)
        moments = {name: structure.learn(self.history, standardised) for name, structure in self.structures.items()}
        predictions, deviations, _ = self._mix(moments, y)
        half_widths = (
            deviations * intervals.multiple(self.multiples, 0.9) if not self.scaling.y_scale else np.empty(len(y))
        )
        if self.scaling.y_scale:
            intervals.track(self.multiples, y - predictions, deviations, half_widths)
        self.seen += len(y)
        return Forecasts(predictions, half_widths)

    def _mix(self, moments: dict[str, np.ndarray], y: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mixture's means and standard deviations in y's units, and the weights. With y, the hedges learn."""
        table = np.full((2, len(moments["single"]), len(self.names)), np.nan)
        for k, name in enumerate(self.names):
            if name in moments:
                table[:, :, k] = moments[name].T
        centre, scale = self.scaling.y_centre, self.scaling.y_scale
        predictions, weights = combine_forecasts(self.hedges, centre + scale * table[0], y)
        variances = np.where(weights > 0, weights * table[1], 0.0).sum(axis=1)
        return predictions, (scale or max(abs(centre), 1.0)) * np.sqrt(variances), weights

    def _standardised(self, y: np.ndarray) -> np.ndarray:
        return (y - self.scaling.y_centre) / self.scaling.y_scale if self.scaling.y_scale else np.zeros(len(y))

    def _row_weights(self) -> np.ndarray:
        ages = np.arange(len(self.history))[::-1]
        return np.ones(len(ages)) if self.half_life is None else 0.5 ** np.minimum(ages / self.half_life, 20)

    def _forget(self) -> None:
        """Drop the rows that no longer count, and the tasks that are left with none."""
        if self.half_life is None:
            return
        count = max(int(HALF_LIVES_KEPT * self.half_life), 2)
        if len(self.history) > count:
            self.history, codes = self.history.latest(count)
            for structure in self.structures.values():
                structure.sites = Growing(structure.sites.values[-count:].copy())
                structure.misfits = Growing(structure.misfits.values[codes])
