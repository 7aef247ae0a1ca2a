"""The rows of the coming steps, for a model that needs nothing else to forecast them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ewa import limits
from ewa.tables.dataset import Dataset
from ewa.tables.messages import TableError, listed
from ewa.tables.schema import Schema
from ewa.tables.table import Table

_RECENT = 3000  # distinct times, which show the present spacing: a month of quarter hours
_WEEKS_THAT_SHOW_HOURS = pd.Timedelta(weeks=2)  # rows with no Sunday or no night in so long have none
_WEEK = pd.Timedelta(weeks=1)


def next_times(schema: Schema, times: np.ndarray, horizon: int) -> pd.Index:
    """The `horizon` times after these, at their commonest spacing, which holds even where some are missing."""
    recent = schema.shown_times(np.unique(times[~np.isnan(times)])[-_RECENT:])
    if len(recent) < 2:
        raise TableError("the model has learned only one time, so it does not know how long a step is.")
    if not schema.has_calendar:
        return pd.Index(recent[-1] + np.median(np.diff(recent)) * np.arange(1, horizon + 1))
    local = recent.tz_localize(None)
    if months := int(pd.Series(np.diff(12 * local.year + local.month)).mode()[0]):
        for kind in (pd.offsets.MonthEnd, pd.offsets.MonthBegin, pd.offsets.BMonthEnd, pd.offsets.BMonthBegin):
            if all(map(kind().is_on_offset, local)):
                return pd.date_range(recent[-1], periods=horizon + 1, freq=kind(months))[1:]
        if local.day.nunique() == 1:
            return pd.DatetimeIndex([recent[-1] + pd.DateOffset(months=months * k) for k in range(1, horizon + 1)])
    gap = pd.Series(local).diff().mode()[0]
    spacing = gap if gap % pd.Timedelta(days=1) else pd.DateOffset(days=gap.days)  # a day may have 23 hours
    if _WEEK % gap or local[-1] - local[0] < _WEEKS_THAT_SHOW_HOURS:
        return pd.date_range(recent[-1], periods=horizon + 1, freq=spacing)[1:]
    seen = _places_in_the_week(local).unique()
    coming = pd.date_range(recent[-1], periods=(horizon // len(seen) + 2) * (_WEEK // gap) + 1, freq=spacing)[1:]
    usual = coming[_places_in_the_week(coming.tz_localize(None)).isin(seen)]
    return (usual if len(usual) >= horizon else coming)[:horizon]


def _places_in_the_week(times: pd.DatetimeIndex) -> pd.TimedeltaIndex:
    return (times - pd.Timestamp(0)) % _WEEK


def future_rows(learned: Dataset, horizon: int) -> Dataset:
    """A row for each task and step. A feature that has never changed within a task keeps its value."""
    schema, tasks = learned.schema, learned.tasks
    assert schema is not None and tasks is not None and learned.times is not None
    codes, labels = pd.factorize(tasks, use_na_sentinel=False)
    by_task = pd.DataFrame(learned.X).groupby(codes)
    changes, time_names = (by_task.max() > by_task.min()).any().to_numpy(), [one.name for one in schema.time]
    if needed := [name for name, span in schema.spans.items() if name not in time_names and changes[span].any()]:
        raise TableError(
            f"the coming rows need the column{'s' * (len(needed) > 1)} {listed(needed, 20)}, which the model cannot "
            "know. Give a table with their future values, or train without them by `ewa run --drop`."
        )
    if horizon * len(labels) * learned.X.shape[1] > limits.MAX_CELLS:
        raise TableError(
            f"{horizon:,} steps of {len(labels):,} tasks are over the limit of {limits.MAX_CELLS:,} values."
        )
    times = next_times(schema, learned.times, horizon)
    steps = Table("the coming steps", pd.DataFrame(dict.fromkeys(time_names, times)))
    X = np.tile(by_task.last().to_numpy(), (horizon, 1))
    for feature in schema.time:
        if feature.name in schema.spans:
            X[:, schema.spans[feature.name]] = (
                feature.read(steps, ())[1].reshape(horizon, -1).repeat(len(labels), axis=0)
            )
    numbers = replace(schema, time=schema.time[:1], missing=()).times(steps).repeat(len(labels))
    own_labels = tasks[np.unique(codes, return_index=True)[1]]
    return Dataset(X, np.full(len(X), np.nan), np.tile(own_labels, horizon), np.arange(len(X)), [], schema, numbers)
