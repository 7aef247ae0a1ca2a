"""What the regressor and the classifier share in predicting, and in giving back the rows that they hold."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ewa.estimators.base import ContinualEstimator, whole
from ewa.estimators.checks import warn_of_far_values
from ewa.estimators.learning import remembered_forecasts
from ewa.estimators.reader import InputRows, is_named
from ewa.model import distances, schedule
from ewa.model.intervals import NO_LEVELS
from ewa.model.model import Forecasts
from ewa.results import TaskResult
from ewa.tables import Dataset, Schema
from ewa.tables.future import as_frame, future_rows
from samplers.toolkit import as_count


class Forecaster(ContinualEstimator):
    @whole
    def future(self, horizon: int) -> pd.DataFrame:
        """The next dates of each task, as a frame to fill in and predict.

        Parameters
        ----------
        horizon : int
            The number of steps.

        Returns
        -------
        DataFrame
            A row for each step and task. A feature that has never changed within a task keeps its value, and any other
            is missing. Tasks that were given as `tasks=` are in the column "task".

        Examples
        --------
        >>> from ewa import SingleIndexRegressor
        >>> X = pd.DataFrame({"date": pd.bdate_range(end="2025-01-30", periods=40), "price": np.arange(40) % 4})
        >>> SingleIndexRegressor().fit(X, 9.0 - X.price).future(2)
                date  price
        0 2025-01-31    NaN
        1 2025-02-03    NaN
        """
        horizon = as_count("horizon", horizon)
        learned = self.remembered(filled=False)
        if learned.times is None:
            raise ValueError("the model has no time, so it has no next dates. Fit it with dates, or with time_column=")
        return as_frame(future_rows(learned, horizon))

    @whole
    def remembered(self, *, filled: bool = True) -> Dataset:
        """The rows that the model holds, in the order of learning.

        Parameters
        ----------
        filled : bool
            Whether a missing feature has the value that the model gave it, or NaN.

        Returns
        -------
        Dataset
            The encoded `X`, `y`, `tasks`, `times` and `weights`, and in `lines` each row's number among all rows
            learned. A class is its position in `classes_`.
        """
        state = self._fitted()
        history = state.history
        labels = np.fromiter(self.tasks_, object)
        X = history.X.copy() if filled else np.where(history.missing, np.nan, history.X)
        details = history.details.copy()
        schema = self.schema_ or Schema.of_numbers(self._names())
        times = np.where(details["is_dated"], details["time"], np.nan) if schema.time else None
        y = state.shown(details["target"])
        ids = history.ids.copy()
        return Dataset(X, y, labels[history.tasks], details["number"], [], schema, times, ids, details["weight"])

    @whole
    def remembered_forecasts(self) -> TaskResult:
        """What was predicted for each of those rows when it was first learned. The commands' report scores them."""
        return remembered_forecasts(self._fitted())

    def _rows_to_predict(self, X: Any, tasks: Any, *, need_tasks: bool = True) -> InputRows:
        self._fitted()
        return self._filled(self._reader().table(X, tasks, need_tasks=need_tasks))

    def _filled(self, rows: InputRows) -> InputRows:
        if rows.schema is not None and np.isnan(rows.X).any():
            np.copyto(rows.X, self._state.present_means().values, where=np.isnan(rows.X))
        return rows

    @whole
    def _forecast(self, X: ArrayLike, tasks: Any, levels: np.ndarray = NO_LEVELS) -> Forecasts:
        rows = self._rows_to_predict(X, tasks)
        state = self._state
        if self._likelihood.extrapolates and state.model.structures["single"].design.reach == schedule.FURTHEST_REACH:
            warn_of_far_values(rows.X, self._names(), state.model.scaling.x, schedule.FURTHEST_REACH)
        found = [distances.forecast(model, rows.as_batch(), levels, self._resources()) for model in state.models]
        return Forecasts(state.combined([one.predictions for one in found]), found[0].quantiles)

    @whole
    def _forecast_one(self, x: Any, task: Hashable) -> Any:
        """None before anything is learned."""
        if not self.__sklearn_is_fitted__():
            if not is_named(x):
                self._reader().row(x, task, learning=False)
            return None
        batch = self._filled(self._reader().row(x, task, learning=False)).as_batch()
        return self._state.combined([model.predict(batch, NO_LEVELS).predictions for model in self._state.models])[0]
