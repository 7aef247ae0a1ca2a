"""A smoother: the bank of filters for every task, after the features' common slopes have been taken out.

Its states are a function of the rows, so a refresh and a loaded model compute them again.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ewa.model import schedule
from ewa.model.history import History
from ewa.model.likelihoods import Likelihood, Units
from ewa.model.scaling import Scaling
from ewa.model.smoothing import filters
from ewa.model.smoothing.cycles import Cycles
from samplers.toolkit import Growing

_SLOPE_VARIANCE = 4.0  # a priori, of a standardised feature's slope, in units of a typical change from visit to visit
_LEAST_CHANGE = 0.01  # of the median task's, that a task's changes count as. One that never changes would decide all
_BY_CHANCE = 4.0  # times the gain of slopes that mean nothing, within which they are dropped. Changes are correlated
_LARGEST_CHANGE = 4.0  # times a task's root mean square, that one change counts for
_NO_FORECASTS = np.empty((0, filters.FORECAST_COLUMNS))
_NO_LEVELS = np.empty(0)


class Series(NamedTuple):
    """Rows as a smoother sees them. Rows to forecast leave out the last four."""

    X: np.ndarray
    tasks: np.ndarray  # their codes
    times: np.ndarray
    wall_times: np.ndarray  # the same on the local clock
    y: np.ndarray | None = None
    weights: np.ndarray | float = 1.0
    is_trusted: np.ndarray | bool = True
    date_ends: np.ndarray | None = None


def _nothing() -> Growing:
    return Growing(np.empty(0))


@dataclass
class Smoother:
    """`learn` writes into the tasks' `states` and `tallies`."""

    likelihood: Likelihood
    units: Units
    step: float  # the usual time between a task's rows
    cycles: Cycles
    slopes: np.ndarray  # on the standardised columns
    states: Growing = field(default_factory=_nothing)
    tallies: Growing = field(default_factory=_nothing)
    levels: Growing = field(default_factory=_nothing)  # of each row's task just before it, or NaN

    def with_slopes(self, past: Series, scaling: Scaling, is_free: np.ndarray) -> "Smoother":
        """With slopes for these columns, from the changes since each row's task last visited the row's slot.

        A task's level and pattern cancel in such a change, and so does a steady trend once the changes are centred.
        """
        rows = self._rows(past, scaling)
        slopes = np.zeros(len(is_free))
        used = np.flatnonzero(rows["is_trusted"] & ~rows["is_zero"] & ~np.isnan(rows["time"]))
        earlier = pd.Series(used).groupby([rows["task"][used], rows["fine"][used]]).shift().dropna()
        later = used[earlier.index]
        earlier = earlier.to_numpy(np.int64)
        if not (is_free.any() and len(later)):
            return replace(self, slopes=slopes)
        values = np.column_stack([scaling.standardised(past.X)[:, is_free], rows["response"]])
        changes = pd.DataFrame(values[later] - values[earlier])
        tasks = rows["task"][later]
        changes = (changes - changes.groupby(tasks).transform("mean")).to_numpy()
        sizes = np.sqrt(pd.Series(changes[:, -1] ** 2).groupby(tasks).transform("mean").to_numpy())
        sizes = np.maximum(sizes, _LEAST_CHANGE * np.median(sizes) + 1e-12)
        X = changes[:, :-1] / sizes[:, None]
        y = np.clip(changes[:, -1] / sizes, -_LARGEST_CHANGE, _LARGEST_CHANGE)
        covariance = np.linalg.inv(X.T @ X + np.eye(X.shape[1]) / (_SLOPE_VARIANCE * np.median(sizes) ** 2))
        fitted = covariance @ (X.T @ y)
        noise = np.sum((y - X @ fitted) ** 2) / max(len(y) - X.shape[1], 1)
        gain = np.sum((X @ fitted) ** 2) / (noise + 1e-300)
        slopes[is_free] = fitted * max(1 - _BY_CHANCE * X.shape[1] / (gain + 1e-300), 0.0)  # as James and Stein shrink
        return replace(self, slopes=slopes)

    def without_states(self) -> "Smoother":
        return Smoother(self.likelihood, self.units, self.step, self.cycles, self.slopes)

    def rebuild_states(self, past: Series, scaling: Scaling) -> None:
        """They get the bits that learning these rows one by one gives. The earlier arrays stay as they are."""
        state, tally = self._first_state()
        self.states = Growing(state[:0])
        self.tallies = Growing(tally[:0])
        self.levels = _nothing()
        rows = self._rows(past, scaling)
        for first in range(0, len(rows), schedule.BLOCK):
            self._learn_rows(rows[first : first + schedule.BLOCK], _NO_FORECASTS)

    def learn(self, new: Series, scaling: Scaling, largest: np.ndarray) -> np.ndarray:
        """Forecast and learn the history's last rows. Returns their means and standard deviations, (n, 2)."""
        forecasts = np.empty((len(new.X), filters.FORECAST_COLUMNS))
        self._learn_rows(self._rows(new, scaling), forecasts)
        return self._restored(forecasts, largest)

    def predict(self, history: History, queries: Series, scaling: Scaling, largest: np.ndarray) -> np.ndarray:
        rows = self._rows(queries, scaling)
        forecasts = np.empty((len(queries.X), filters.FORECAST_COLUMNS))
        is_past = history.time_since_last_row(queries.tasks, queries.times) < 0
        if is_past.any():
            rows["past_level"][is_past] = self._levels_at(history, queries.tasks[is_past], queries.times[is_past])
        filters.run_rows(self._bank(), rows, _workspace(), forecasts, _NO_LEVELS)
        return self._restored(forecasts, largest)

    def _levels_at(self, history: History, tasks: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Each task's level as it was at its nearest row."""
        known = pd.DataFrame({"task": history.tasks, "time": history.details["time"], "level": self.levels.values})
        asked = pd.DataFrame({"task": tasks, "time": times}).sort_values("time")
        found = pd.merge_asof(asked, known.dropna().sort_values("time"), on="time", by="task", direction="nearest")
        return found.level.set_axis(asked.index).sort_index().to_numpy()

    def _first_state(self) -> tuple[np.ndarray, np.ndarray]:
        """The state and the tally of one new task, each with a first axis of 1."""
        state = filters.first_state(self.cycles.coarse.slots, self.cycles.fine.slots)
        return state[None], filters.first_tally(self.cycles.slots)[None]

    def _learn_rows(self, rows: np.ndarray, forecasts: np.ndarray) -> None:
        if (new_tasks := int(rows["task"].max()) + 1 - len(self.states.values)) > 0:
            state, tally = self._first_state()
            self.states = self.states.plus(np.broadcast_to(state, (new_tasks, *state.shape[1:])))
            self.tallies = self.tallies.plus(tally.repeat(new_tasks, axis=0))
        levels = np.empty(len(rows))
        filters.run_rows(self._bank(), rows, _workspace(), forecasts, levels)
        self.levels = self.levels.plus(levels)

    def _bank(self) -> filters.Bank:
        log_unit = self.units.scale if self.likelihood.name == "lognormal" else 0.0
        return filters.Bank(filters.VARIANCES, self.states.values, self.tallies.values, log_unit)

    def _rows(self, series: Series, scaling: Scaling) -> np.ndarray:
        rows = np.zeros(len(series.X), filters.ROW)
        rows["task"] = series.tasks
        rows["time"] = series.times / self.step
        rows["coarse"], rows["fine"] = self.cycles.slots_of(series.wall_times)
        if self.slopes.any():
            rows["offset"] = (scaling.standardised(series.X) * self.slopes).sum(axis=1)
        rows["past_level"] = np.nan
        rows["date_end"] = len(rows) if series.date_ends is None else series.date_ends
        if series.y is not None:
            rows["response"] = self.likelihood.standardised(series.y, self.units)
            rows["weight"] = series.weights
            rows["is_zero"] = series.y == 0
            rows["is_trusted"] = series.is_trusted
        return rows

    def _restored(self, forecasts: np.ndarray, largest: np.ndarray) -> np.ndarray:
        """The filters' mean already allows for the noise, so the likelihood is not to raise it again."""
        moments = self.likelihood.restored(forecasts[:, :2].copy(), self.units, 1.0, largest)
        forecasts[:, filters.VARIANCE] = 0.0
        means = self.likelihood.restored(forecasts[:, :2], self.units, 1.0, largest)[:, 0]
        moments[:, 0] = np.where(forecasts[:, filters.IS_CLOSED], 0.0, means)
        return moments


def _workspace() -> np.ndarray:
    return np.empty((filters.ADVANCED_ROWS, filters.FILTERS))
