"""The whole model, as a function of the rows so far and of nothing else."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ewa.aggregation.combining import VARIANTS, Hedges, combine_forecasts, new_hedges
from ewa.blas import one_blas_thread
from ewa.model import blending, schedule
from ewa.model.clock import Clock, Dates
from ewa.model.fitting.evidence import reweighed
from ewa.model.fitting.index_search import Resources
from ewa.model.fitting.refresh import Refresh
from ewa.model.forecasting import Arrivals, Queries
from ewa.model.forms import FORMS, SMOOTHERS, names_for
from ewa.model.history import NONE, Batch, History
from ewa.model.intervals import ENDS, Intervals, ScoredRows, Spreads
from ewa.model.kalman import JUMP, TRUST
from ewa.model.likelihoods import LIKELIHOODS, Likelihood, Units
from ewa.model.rare_effects import RareValues
from ewa.model.scaling import Scaling, fit_scaling
from ewa.model.smoothing.cycles import Cycles
from ewa.model.smoothing.smoother import Series, Smoother
from ewa.model.structure import Past, Structure
from samplers.toolkit import Growing

_VAGUE = 2.0  # times the typical spread, which structures that are all about right stay within
_WEIGHT_RANGE = 1e9  # of a row's weight, to either side of the mean, within which the filter keeps its precision
_NEGLIGIBLE_WEIGHT = 0.01  # of the mean, under which a row's error does not count towards the intervals
_JUDGES = ("single", "linear", "seasonal")  # the smoothers trust a row if one of these does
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
    feature_order: np.ndarray  # in which they enter every fit: by name, so that a table's order of columns is nothing
    least_y: float = np.inf
    largest_y: float = -np.inf
    vague_beyond: float = np.inf  # times the typical spread, from which a structure counts for less
    clock: Clock = Clock()  # noqa: RUF009
    must_relearn: bool = False  # whether the next call that learns is to learn all the rows again
    fit_rows: int = 0  # the first rows, which came in a `fit` and so have fewer refreshes
    mean_weight: float = 0.0  # of the rows, at the last refresh
    rare_values: RareValues = field(default_factory=RareValues.none)
    structures: dict[str, Structure] = field(default_factory=dict)
    smoothers: dict[str, Smoother] = field(default_factory=dict)
    found: frozenset[str] = frozenset()  # the structures whose index a search has confirmed
    rows_at: schedule.RowCounts = field(default_factory=schedule.RowCounts)
    clouds: dict[str, Any] = field(default_factory=dict)  # of the last refresh's indices, drawn when first asked for
    far_widths: Any = None  # of the intervals beyond the next row, likewise

    @classmethod
    def start(
        cls,
        feature_order: np.ndarray,
        likelihood: Likelihood,
        single: bool,
        half_life: float | None,
        seed: int,
        clock: Clock,
    ) -> "Model":
        features = len(feature_order)
        names = ["single"] if single else names_for(likelihood, clock.has_time, clock.is_calendar)
        scaling = fit_scaling(np.zeros((1, features)), np.zeros(1), np.ones(1), feature_order)
        hedges = new_hedges(len(names), likelihood.loss, VARIANTS)
        intervals = Intervals.start(len(names))
        history = History.of(Batch.undated(np.empty((0, features)), np.empty(0), []))
        model = cls(likelihood, half_life, seed, names, history, scaling, hedges, intervals, feature_order, clock=clock)
        model.structures["single"] = Structure.start("single", likelihood, features, indices=1)
        model.structures["single"].solve(model.past())
        return model

    def restarted(self, fit_rows: int) -> "Model":
        """A model with the same settings and seed, and no rows."""
        clock = self.clock._replace(step=0.0, next_row=0.0)
        blank = Model.start(self.feature_order, self.likelihood, len(self.names) == 1, self.half_life, self.seed, clock)
        return replace(blank, fit_rows=fit_rows)

    @property
    def units(self) -> Units:
        return self.structures["single"].units

    @property
    def floor(self) -> float:
        """Under which no forecast lies."""
        return float(blending.floors(np.array(self.least_y)))

    @property
    def refreshed_rows(self) -> int:
        """How many of the remembered rows the last refresh saw."""
        return len(self.history) - (self.rows_at.now - self.rows_at.refresh)

    def learn(self, rows: Batch, resources: Resources) -> Forecasts:
        """Forecast the rows of each date, then learn them. They are in time order, and none precedes a learned row."""
        out = Forecasts(np.empty(len(rows)), np.empty((len(rows), len(ENDS))))
        dates = Dates.of(rows.times)
        done = 0
        forecast_until = 0
        self.mean_weight = self.mean_weight or float(rows.details["weight"][0])
        while done < len(rows):
            end, refreshes = self._next_stop(rows.y, done)
            if done < forecast_until:
                refreshes = refreshes and end <= forecast_until
                end = min(end, forecast_until)
            elif dates.firsts[end - 1] > done and dates.ends[end - 1] > end:  # stop before the date that would be cut
                refreshes = False
                end = int(dates.firsts[end - 1])
            elif dates.ends[end - 1] > end:  # a date that is learned in pieces is still forecast whole
                forecast_until = int(dates.ends[done])
                date = slice(done, forecast_until)
                out.predictions[date], out.quantiles[date] = self.predict(rows[date])
            found = self._learn_block(rows[done:end])
            if done >= forecast_until:
                out.predictions[done:end], out.quantiles[done:end] = found
            self._note_forecasts(Forecasts(out.predictions[done:end], out.quantiles[done:end]))
            if refreshes:
                self.refresh(resources, final=self.rows_at.now == self.fit_rows)
            done = end
        return out

    def _note_forecasts(self, forecasts: Forecasts) -> None:
        """Beside the last rows. A row that is learned again keeps the forecast that was first made for it."""
        details = self.history.details[-len(forecasts.predictions) :]
        is_first = np.isnan(details["prediction"])
        details["prediction"][is_first] = forecasts.predictions[is_first]
        details["lower"][is_first], details["upper"][is_first] = forecasts.quantiles[is_first].T

    def _next_stop(self, y: np.ndarray, done: int) -> tuple[int, bool]:
        """The end of the rows that can be learned in one go after the first `done`, and whether a refresh follows."""
        now = self.rows_at.now
        until_refresh = max(schedule.next_refresh(self.rows_at, self.half_life, self.fit_rows) - now, 1)
        end = min(done + min(until_refresh, schedule.BLOCK), len(y))
        if not self.units.scale:  # once y varies for the first time, it needs a scale at once
            differing = np.flatnonzero(y[done:end] != self.units.centre)
            if len(differing):
                return done + int(differing[0]) + 1, True
        return end, end - done == until_refresh

    def predict(self, rows: Batch, levels: np.ndarray = ENDS) -> Forecasts:
        """Each row as the next of its task, at its own time."""
        history = self.history
        times = rows.times
        largest = np.array([self.largest_y])
        codes = history.codes_of(rows.labels)
        counts = np.where(codes == NONE, 0, history.counts[codes]) if len(history) else np.zeros_like(codes)
        queries = Queries(rows.X, times, codes, counts, history.time_since_last_row(codes, times))
        moments = {name: one.predict(history, queries, largest) for name, one in self.structures.items()}
        if self.smoothers:
            moments |= self._smoothed(rows, codes)
        means, deviations = self._as_table(moments, self.rare_values.found_in(rows.X))
        floors = np.array([self.floor])
        predictions = self._combined(means, deviations, floors, queries.elapsed)
        spreads = None
        if self.likelihood.has_noise and len(levels):
            deviations = blending.around(predictions, means, deviations)
            spreads = self.intervals.spreads(deviations, codes, self.clock.seasons(times))
        return Forecasts(predictions, self._quantiles(predictions, spreads, levels, floors))

    def is_closed(self, rows: Batch) -> np.ndarray:
        """Whether each row lies in a slot that is closed. Its error would narrow the intervals of open hours."""
        return blending.is_closed(self._smoothed(rows, self.history.codes_of(rows.labels)), len(rows))

    def _smoothed(self, rows: Batch, codes: np.ndarray) -> dict[str, np.ndarray]:
        """Each smoother's means and standard deviations."""
        series = Series(rows.X, codes, rows.times, self.clock.wall_times(rows.X, rows.times))
        largest = self.largest_y
        return {
            name: smoother.predict(self.history, series, self.scaling, np.array([largest]))
            for name, smoother in self.smoothers.items()
        }

    def weights(self) -> dict[str, float]:
        """The structures' weights for the next row."""
        forecasts = np.where(self._takes_part(), 0.5, np.nan)[None]
        return dict(zip(self.names, combine_forecasts(self.hedges, forecasts)[1][0].tolist(), strict=True))

    def set_aside(self, first: int = 0) -> np.ndarray:
        """The remembered rows, from this one on, that the structures with most of the weight take for outliers."""
        trusts = {name: one.sites.values[first:, TRUST] for name, one in self.structures.items()}
        if not self.likelihood.has_noise or all(trust.min(initial=1.0) == 1 for trust in trusts.values()):
            return np.empty(0, np.int64)
        weights = self.weights()
        if self.smoothers:
            trusts |= dict.fromkeys(self.smoothers, np.asarray(self._series(first).is_trusted))
        is_doubted = sum(weights[name] * trust for name, trust in trusts.items()) < _SET_ASIDE
        return first + np.flatnonzero(is_doubted & ~self.rare_values.found_in(self.history.X[first:]))

    def past(self, history: History | None = None) -> Past:
        history = self.history if history is None else history
        sample_weights = self._sample_weights(history.details)
        weights = sample_weights * self._fading(len(history))
        return Past(
            history=history,
            scaling=self.scaling,
            sample_weights=sample_weights,
            weights=weights,
            rows=float(weights.sum()),
            clock=self.clock,
            harmonics=self.clock.harmonics(history),
            steps=self.clock.steps(history.elapsed),
            dates=Dates.of(history.lists.rows["time"]).firsts,
            rare_rows=np.flatnonzero(self.rare_values.found_in(history.X)),
            rare_learners=self._rare_learners(),
        )

    def row_count(self, rows: int) -> float:
        """What so many rows count for, once the older ones have faded."""
        return float(self._fading(rows).sum())

    def refresh(self, resources: Resources, *, final: bool = False) -> None:
        counts = self.rows_at
        weights = self.weights()
        restart = schedule.restart_is_due(counts, self.half_life)
        with one_blas_thread():
            self._forget()
            fading = self._fading(len(self.history))
            self.mean_weight = float(np.average(self.history.details["weight"], weights=fading))
            row_weights = fading * self._sample_weights(self.history.details)
            self.clock = self.clock.refitted(self.history)
            if self.likelihood.has_noise:
                still_rare = self.rare_values.still_rare(self.history.X)
                self.rare_values = still_rare.extended(self.history, self._surprising_rows())
            self.scaling = fit_scaling(
                self.history.X, self.history.y, row_weights / row_weights.sum(), self.feature_order
            )
            self.structures = dict(self.structures)
            restart |= final and not schedule.support_has_settled(row_weights.sum(), len(self.scaling.indexed))
            is_small_fit = final and row_weights.sum() <= schedule.FEW_ROWS
            found = set() if self.half_life else set(self.found)  # what forgets may move anywhere
            rng = np.random.default_rng([self.seed, counts.now])
            past = self.past()
            forms = [name for name in self.names if name in FORMS]
            is_stream = counts.now > self.fit_rows
            thorough = is_small_fit or (is_stream and schedule.hides_sparse_index(past.rows, len(self.scaling.indexed)))
            Refresh(past, self.structures, found, weights, resources, rng, restart, thorough).run(forms)
            self.smoothers = self._fitted_smoothers(past)
            if is_small_fit and self.likelihood.has_noise and len(self.structures) > 1:
                self.hedges = reweighed(self.hedges, self.weights(), self._takes_part(), self.structures, past)
        self.found = frozenset(found)
        self.clouds = {}
        self.far_widths = None
        self.intervals = self.intervals.refreshed()
        self.least_y = float(self.history.y.min())
        self.vague_beyond = _VAGUE
        self.rows_at = counts._replace(refresh=counts.now, restart=counts.now if restart else counts.restart)

    def rebuild_states(self) -> None:
        """Compute the tasks' filter states from the rows. They get the bits that learning row by row gave them."""
        with one_blas_thread():
            for structure in self.structures.values():
                structure.rebuild_states(self.history)
        for smoother in self.smoothers.values():
            smoother.rebuild_states(self._series(0), self.scaling)

    def _takes_part(self) -> np.ndarray:
        """Which of the names have a forecast."""
        return np.array([name in self.structures or name in self.smoothers for name in self.names])

    def _fitted_smoothers(self, past: Past) -> dict[str, Smoother]:
        """Those that these rows suit."""
        history = self.history
        columns = self.scaling.x.columns
        names = [name for name in self.names if name in SMOOTHERS]
        rows_a_task = len(history) / len(history.codes)
        if not (names and self.clock.step and rows_a_task >= schedule.ROWS_FOR_A_SMOOTHER):
            return {}
        gaps = history.elapsed[history.elapsed > 0]
        step = float(np.median(gaps)) if len(gaps) else self.clock.step
        cycles = Cycles.of(step, rows_a_task) if self.clock.is_calendar else Cycles()
        series = self._series(0)
        smoothers = {}
        for name in names:
            likelihood = LIKELIHOODS[SMOOTHERS[name][0]]
            units = past.units_of(likelihood)
            if units is not None and units.scale:
                blank = Smoother(likelihood, units, step, cycles, np.zeros(len(columns)))
                smoothers[name] = blank.with_slopes(series, self.scaling, ~self.clock.is_of_the_time(columns))
                smoothers[name].rebuild_states(series, self.scaling)
        return smoothers

    def _series(self, first: int, date_ends: np.ndarray | None = None) -> Series:
        """The history from this row on, which the structures have judged."""
        history = self.history
        X = history.X[first:]
        times = history.lists.rows["time"][first:]
        trusts = [self.structures[name].sites.values[first:, TRUST] for name in _JUDGES if name in self.structures]
        return Series(
            X=X,
            tasks=history.tasks[first:],
            times=times,
            wall_times=self.clock.wall_times(X, times),
            y=history.y[first:],
            weights=self._sample_weights(history.details[first:]),
            is_trusted=(np.max(trusts, axis=0) == 1) & ~self.rare_values.found_in(X),
            date_ends=date_ends,
        )

    def _learn_block(self, rows: Batch) -> Forecasts:
        self.history.append(rows)
        y = rows.y
        times = rows.times
        dates = Dates.of(times)
        new = self._arrivals(rows, dates)
        least = np.minimum.accumulate(np.append(self.least_y, y))
        largest = np.maximum.accumulate(np.append(self.largest_y, y))
        floors = blending.floors(least[dates.firsts])
        ceilings = largest[dates.firsts]
        learners = self._rare_learners()
        as_ordinary = new._replace(is_rare=np.zeros(len(y), bool))
        moments = {
            name: one.learn(self.history, new if name in learners else as_ordinary, ceilings)
            for name, one in self.structures.items()
        }
        if self.smoothers:
            series = self._series(len(self.history) - len(y), dates.ends)
            moments |= {name: one.learn(series, self.scaling, ceilings) for name, one in self.smoothers.items()}
        means, deviations = self._as_table(moments, new.is_rare)
        self.hedges = self.hedges.copy()
        predictions = self._combined(means, deviations, floors, new.queries.elapsed, new)
        spreads = None
        if self.likelihood.has_noise:
            errors = np.where(bool(self.units.scale) & (new.weights > _NEGLIGIBLE_WEIGHT), y - predictions, np.nan)
            errors[blending.is_closed(moments, len(y))] = np.nan
            deviations = blending.around(predictions, means, deviations)
            seasons = self.clock.seasons(times)
            judged = ScoredRows(deviations, new.queries.tasks, seasons, dates.ends, errors, floors - predictions)
            self.intervals, spreads = self.intervals.learned(judged)
        self.least_y = float(least[-1])
        self.largest_y = float(largest[-1])
        self.rows_at = self.rows_at._replace(now=self.rows_at.now + len(y))
        return Forecasts(predictions, self._quantiles(predictions, spreads, ENDS, floors))

    def _arrivals(self, rows: Batch, dates: Dates) -> Arrivals:
        """For the rows that the history has just taken in. Each stands where its task's first row of its date does."""
        links = self.history.lists.rows[-len(rows) :]
        if (dates.ends - dates.firsts).max() > 1:
            keys = dates.firsts * len(self.history.codes) + links["task"]
            _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
            links = links[firsts[groups]]
        queries = Queries(rows.X, *(links[name].copy() for name in ("time", "task", "rank", "elapsed")))
        weights = self._sample_weights(rows.details)
        return Arrivals(queries, dates.ends, rows.y, weights, self.rare_values.found_in(rows.X))

    def _combined(
        self,
        means: np.ndarray,
        deviations: np.ndarray,
        floors: np.ndarray,
        elapsed: np.ndarray,
        new: Arrivals | None = None,
    ) -> np.ndarray:
        """The structures' forecasts as one. With rows that arrive, the hedges learn."""
        means = np.maximum(means, floors[:, None])
        if new is None:
            predictions, weights = combine_forecasts(self.hedges, means)
        else:
            units = np.ones(len(new.y))
            if self.likelihood.has_noise:
                units = blending.error_units(means, deviations, new.y, self._surprising_rows(slice(-len(new.y), None)))
            units = units / np.sqrt(new.weights)
            predictions, weights = combine_forecasts(self.hedges, means, new.y, units, new.date_ends)
        if self.smoothers:
            blending.favour_smoothers(weights, self.names, elapsed, self.clock.next_row)
        if self.likelihood.has_noise:
            blending.discount_vague(means, deviations, weights, self.vague_beyond, predictions)
        return np.maximum(predictions, floors)

    def _as_table(self, moments: dict[str, np.ndarray], is_rare: np.ndarray) -> np.ndarray:
        """The means and the standard deviations, (2, rows, structures), with NaN where a structure has no forecast."""
        table = np.full((2, len(is_rare), len(self.names)), np.nan)
        for k, name in enumerate(self.names):
            if name in moments:
                table[:, :, k] = moments[name].T
        if is_rare.any() and "linear" in moments:
            table[:, is_rare[:, None] & ~np.isin(self.names, self._rare_learners())] = np.nan
        return table

    def _rare_learners(self) -> tuple[str, ...]:
        """The structures that can give a rare value its own slope; or the single index, if it is pinned."""
        return tuple(name for name in self.names if (name in FORMS and FORMS[name].slopes) or len(self.names) == 1)

    def _surprising_rows(self, rows: slice = slice(None)) -> np.ndarray:
        """Which rows the plainest structure with slopes has taken for an outlier or a step."""
        sites = self.structures.get("linear", self.structures["single"]).sites.values[rows]
        return (sites[:, TRUST] < 1) | (sites[:, JUMP] > 0)

    def _quantiles(
        self, predictions: np.ndarray, spreads: Spreads | None, levels: np.ndarray, floors: np.ndarray
    ) -> np.ndarray:
        if spreads is None:
            return np.full((len(predictions), len(levels)), np.nan)
        return np.maximum(predictions[:, None] + self.intervals.offsets(spreads, levels), floors[:, None])

    def _sample_weights(self, details: np.ndarray) -> np.ndarray:
        weights = details["weight"] / (self.mean_weight or 1.0)
        return np.minimum(np.maximum(weights, 1 / _WEIGHT_RANGE), _WEIGHT_RANGE)

    def _fading(self, rows: int) -> np.ndarray:
        if self.half_life is None:
            return np.ones(rows)
        return 0.5 ** np.minimum(np.arange(rows)[::-1] / self.half_life, schedule.OLDEST_HALF_LIVES)

    def _forget(self) -> None:
        """Drop the rows that no longer count, and the tasks that are left with none."""
        if self.half_life is None:
            return
        count = max(int(schedule.HALF_LIVES_KEPT * self.half_life), 2)
        if len(self.history) > count:
            recent = History.of(self.history.batch(slice(-count, None)))
            codes = self.history.codes_of(list(recent.codes))
            self.history = recent
            for structure in self.structures.values():
                structure.sites = Growing(structure.sites.values[-count:].copy())
                structure.tallies = Growing(structure.tallies.values[codes])
            if self.likelihood.has_noise:
                self.intervals = replace(self.intervals, records=Growing(self.intervals.records.values[codes]))
