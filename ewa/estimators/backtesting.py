"""Forecasts several steps ahead, from rolling origins."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from ewa.estimators.base import ContinualEstimator
from ewa.estimators.frames import as_pandas
from ewa.estimators.reader import Reader
from ewa.tables.times import placed_times
from samplers.toolkit import as_count

_LEARNED_SHARE = 0.3  # of the steps, which come before the first origin unless the horizon needs more


def backtest(model: Any, X: Any, y: Any, *, horizon: int, origins: int = 10, tasks: Any = None) -> pd.DataFrame:
    """Forecast the last part of a table from several origins, each time from the earlier rows alone.

    The origins are a horizon and one step apart, so that they fall on different days of a season, or closer if the
    table is short. The last forecast ends with the table. Features are taken to be known in advance.

    Parameters
    ----------
    model : SingleIndexRegressor or SingleIndexClassifier
        Only its settings are used. A copy is fitted at each origin.
    X : DataFrame or array of shape (n, d)
        The rows, in any order if they have a time.
    y : array of shape (n,)
        Rows whose y is missing are left out.
    horizon : int
        The steps to forecast. A step is one of the table's distinct times, or else one row of each task.
    origins : int
        How many times to forecast, at most.
    tasks : array of shape (n,), optional
        Each row's task, if the model has no `task_column`.

    Returns
    -------
    DataFrame
        A row for each forecast: the `origin`, which is the last time that was learned, the `step` from 1, the `task`,
        the `time`, `y`, the `prediction`, and the `lower` and `upper` end of its 90% interval. A classifier predicts
        the probability of `classes_[1]`, and has no interval.

    Examples
    --------
    >>> import ewa
    >>> X = pd.DataFrame({"date": pd.date_range("2025-01-01", periods=100)})
    >>> y = np.random.default_rng(0).normal(size=100).cumsum()
    >>> found = ewa.backtest(ewa.SingleIndexRegressor(random_state=0), X, y, horizon=7, origins=3)
    >>> len(found), int(found.step.max()), str(found.time.max().date())
    (21, 7, '2025-04-10')
    """
    if not isinstance(model, ContinualEstimator):
        raise TypeError(f"model must be a SingleIndexRegressor or a SingleIndexClassifier, not {model!r}")
    horizon = as_count("horizon", horizon)
    origins = as_count("origins", origins)
    X = as_pandas(X)
    model = clone(model)
    rows, target = Reader(model).table_and_target(X, y, tasks)
    labels = np.fromiter(rows.labels, object)
    known = ~pd.isna(target)
    if rows.times is None:
        codes = pd.factorize(labels, use_na_sentinel=False)[0]
        times = shown = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    else:
        assert rows.schema is not None
        times = placed_times(rows.times, 0.0)
        shown = rows.schema.shown_times(times)
        model.set_params(time_column=rows.schema.time[0].name)  # a part of the table might suggest another
    if is_classifier(model) and len(set(target[known].tolist())) > 2:
        raise ValueError("backtest takes a target of numbers or of two classes")
    steps = np.where(known, np.searchsorted(np.unique(times[known]), times), -1)

    def part(chosen: np.ndarray) -> tuple[Any, dict[str, Any]]:
        return _rows_of(X, chosen), {} if tasks is None else {"tasks": labels[chosen]}

    found = []
    for start in _first_steps(int(steps.max()) + 1, horizon, origins):
        past = np.flatnonzero(known & (steps < start))
        future = np.flatnonzero((start <= steps) & (steps < start + horizon))
        future = future[np.argsort(steps[future], kind="stable")]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # of outliers and of new tasks, at every origin again
            table, options = part(past)
            forecasts = _forecasts(model.fit(table, target[past], allow_gap=True, **options), *part(future))
        origin = shown[past[[steps[past].argmax()]]].repeat(len(future))
        columns = {"origin": origin, "step": steps[future] - start + 1, "task": labels[future].tolist()}
        found.append(pd.DataFrame(columns | {"time": shown[future], "y": target[future].tolist()} | forecasts))
    return pd.concat(found, ignore_index=True)


def _rows_of(X: Any, chosen: np.ndarray) -> Any:
    if isinstance(X, pd.DataFrame):
        return X.iloc[chosen]
    return X[chosen] if hasattr(X, "schema") else np.asarray(X)[chosen]  # a `Dataset` has a schema


def _first_steps(steps: int, horizon: int, origins: int) -> list[int]:
    """The first step that each origin forecasts."""
    last = steps - horizon
    if last < 2:
        raise ValueError(
            f"horizon is {horizon}, but the table has only {steps:,} steps, and two are needed to learn from"
        )
    earliest = min(max(int(_LEARNED_SHARE * steps), 2), last)
    spacing = max(min(horizon + 1, (last - earliest) // max(origins - 1, 1)), 1)
    return list(range(last, earliest - 1, -spacing))[:origins][::-1]


def _forecasts(model: Any, X: Any, options: dict[str, Any]) -> dict[str, Any]:
    if hasattr(model, "predict_proba"):
        return {"prediction": model.predict_proba(X, **options)[:, -1], "lower": np.nan, "upper": np.nan}
    lower, upper = model.predict_interval(X, **options).T
    return {"prediction": model.predict(X, **options), "lower": lower, "upper": upper}
