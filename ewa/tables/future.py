"""The rows of the coming steps, for a model that needs nothing else to forecast them."""

from dataclasses import replace
from typing import Any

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
_CLOCK_CHANGE = pd.Timedelta(hours=1)
_MOST_DAYS_A_MONTH = 3  # of a monthly pattern, such as the 1st, 11th and 21st. Weekly rows have four or more


def next_times(schema: Schema, times: np.ndarray, horizon: int) -> pd.Index:
    """The `horizon` times after these, at their commonest spacing, which holds even where some are missing."""
    recent = schema.shown_times(np.unique(times[~np.isnan(times)])[-_RECENT:])
    if len(recent) < 2:
        raise TableError("the model has learned only one time, so it does not know how long a step is.")
    if not schema.has_calendar:
        return pd.Index(recent[-1] + np.median(np.diff(recent)) * np.arange(1, horizon + 1))
    local = recent.tz_localize(None)
    monthly = _next_in_months(local, horizon)
    return _next_at_spacing(recent, horizon) if monthly is None else _in_zone(monthly, recent.tz)


def _next_in_months(local: pd.DatetimeIndex, horizon: int) -> pd.DatetimeIndex | None:
    """For rows that keep to some days of the month, or to its first or last working day. None for any others."""
    months = np.unique(12 * local.year + local.month)
    if len(months) < 2 or not local.normalize().is_unique:
        return None
    step, last = int(pd.Series(np.diff(months)).mode()[0]), local[-1]
    for kind in (pd.offsets.MonthEnd, pd.offsets.MonthBegin, pd.offsets.BMonthEnd, pd.offsets.BMonthBegin):
        if all(map(kind().is_on_offset, local)):
            return pd.date_range(last, periods=horizon + 1, freq=kind(step))[1:]
    # The last day of a short month stands for any later day.
    days = np.unique(np.where(local.is_month_end, local.day.max(), local.day)).tolist()
    if len(days) > 1 and not (len(days) <= _MOST_DAYS_A_MONTH and len(local) > 2 * len(days)):
        return None
    coming = [last + pd.DateOffset(months=step * k, day=day) for k in range(horizon + 1) for day in days]
    return pd.DatetimeIndex([time for time in coming if time > last]).unique()[:horizon]


def _next_at_spacing(recent: pd.DatetimeIndex, horizon: int) -> pd.DatetimeIndex:
    """Steps of over an hour keep to the wall clock, unless the rows have passed a change of it in even steps."""
    local = recent.tz_localize(None)
    gaps, true_gaps = pd.Series(local).diff(), pd.Series(recent).diff()
    gap = gaps.mode()[0]
    by_wall_clock = gap > _CLOCK_CHANGE and (gaps == gap).sum() >= (true_gaps == gap).sum()

    def steps(count: int) -> pd.DatetimeIndex:
        times = pd.date_range((local if by_wall_clock else recent)[-1], periods=count + 1, freq=gap)[1:]
        return _in_zone(times, recent.tz) if by_wall_clock else times

    keeps_its_hours = by_wall_clock or gap <= _CLOCK_CHANGE
    if not keeps_its_hours or _WEEK % gap or local[-1] - local[0] < _WEEKS_THAT_SHOW_HOURS:
        return steps(horizon)
    seen = _places_in_the_week(local).unique()
    coming = steps((horizon // len(seen) + 2) * (_WEEK // gap))
    on_the_clock = pd.date_range(local[-1], periods=len(coming) + 1, freq=gap)[1:]
    is_usual = _places_in_the_week(on_the_clock if by_wall_clock else coming.tz_localize(None)).isin(seen)
    return coming[is_usual][:horizon] if is_usual.sum() >= horizon else steps(horizon)


def _in_zone(local: pd.DatetimeIndex, zone: Any) -> pd.DatetimeIndex:
    """A time that the clock skips becomes the next that it shows, and of one that it shows twice the first is taken."""
    return local.tz_localize(zone, ambiguous=np.ones(len(local), bool), nonexistent="shift_forward")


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
