"""The rows of the coming steps, with all that a model can know of them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ewa import limits
from ewa.tables.dataset import Dataset
from ewa.tables.dates import instants_of
from ewa.tables.messages import TableError
from ewa.tables.schema import Feature, Schema
from ewa.tables.table import UNNAMED_INDEX, Table
from ewa.tables.zones import has_unnamed_summer_time, timestamps

_RECENT = 3000  # distinct times, which show the present spacing: a month of quarter hours
_WEEKS_THAT_SHOW_HOURS = pd.Timedelta(weeks=2)  # rows with no Sunday or no night in so long have none
_DAY = pd.Timedelta(days=1)
_WEEK = pd.Timedelta(weeks=1)
_CLOCK_CHANGE = pd.Timedelta(hours=1)
_STEPS_THAT_SHOW_A_GRID = 3
_STRAY_SHARE = 0.2  # of the usual count, below which rows at some hour of the week are strays
_EVEN, _LEEWAY = 0.6, 0.2  # a task has a clock of its own if that share of its gaps lie so near their median
_MOST_DAYS_A_MONTH = 3  # of a monthly pattern, such as the 1st, 11th and 21st. Weekly rows have four or more


def next_times(schema: Schema, times: np.ndarray, horizon: int) -> pd.Index:
    """The `horizon` times after these, at their commonest spacing, which holds even where some are missing."""
    recent = schema.shown_times(np.unique(times[~np.isnan(times)])[-_RECENT:])
    if len(recent) < 2:
        raise TableError("the model has learned only one time, so it does not know how long a step is.")
    if not schema.has_calendar:
        return schema.shown_times(recent[-1] + np.median(np.diff(recent)) * np.arange(1, horizon + 1))
    local = recent.tz_localize(None)
    monthly = _next_in_months(local, horizon)
    return _next_at_spacing(recent, horizon) if monthly is None else _in_zone(monthly, recent.tz)


def _next_in_months(local: pd.DatetimeIndex, horizon: int) -> pd.DatetimeIndex | None:
    """For rows that keep to some days of the month, or to its first or last working day. None for any others."""
    months = np.unique(12 * local.year + local.month)
    if len(months) < 2 or not local.normalize().is_unique:
        return None
    step = int(pd.Series(np.diff(months)).mode()[0])
    last = local[-1]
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
    gaps = pd.Series(local).diff()
    true_gaps = pd.Series(recent).diff()
    gap = gaps.mode()[0]
    if (gaps == gap).sum() == 1:  # readings that are each a little early or late
        gap = gaps.quantile(0.5, interpolation="lower")
    by_wall_clock = gap > _CLOCK_CHANGE and (gaps == gap).sum() >= (true_gaps == gap).sum()
    last = _last_on_the_grid(local if by_wall_clock else recent, gap)

    def steps(count: int) -> pd.DatetimeIndex:
        times = pd.date_range(last, periods=count + 1, freq=gap)[1:]
        return _in_zone(times, recent.tz) if by_wall_clock else times

    keeps_its_hours = by_wall_clock or gap <= _CLOCK_CHANGE
    if not keeps_its_hours or _WEEK % gap or local[-1] - local[0] < _WEEKS_THAT_SHOW_HOURS:
        return steps(horizon)
    counts = _places_in_the_week(local).value_counts()
    seen = counts.index[counts > _STRAY_SHARE * counts.median()]
    coming = steps((horizon // len(seen) + 2) * (_WEEK // gap))
    on_the_clock = pd.date_range(last.tz_localize(None), periods=len(coming) + 1, freq=gap)[1:]
    is_usual = _places_in_the_week(on_the_clock if by_wall_clock else coming.tz_localize(None)).isin(seen)
    return coming[is_usual][:horizon] if is_usual.sum() >= horizon else steps(horizon)


def _last_on_the_grid(times: pd.DatetimeIndex, gap: pd.Timedelta) -> pd.Timestamp:
    """The last time, unless it is a stray between the steps that the others keep to. Then it is the step before it."""
    offsets = (times[-1] - times[:-1]) % gap
    earlier = offsets[-_STEPS_THAT_SHOW_A_GRID:]
    is_stray = len(earlier) == _STEPS_THAT_SHOW_A_GRID and earlier.nunique() == 1
    return times[-1] - earlier[0] if is_stray else times[-1]


def _in_zone(local: pd.DatetimeIndex, zone: Any) -> pd.DatetimeIndex:
    """A time that the clock skips becomes the next that it shows, and of one that it shows twice the first is taken."""
    return local.tz_localize(zone, ambiguous=np.ones(len(local), bool), nonexistent="shift_forward")


def _places_in_the_week(times: pd.DatetimeIndex) -> pd.TimedeltaIndex:
    return (times - pd.Timestamp(0)) % _WEEK


def future_rows(learned: Dataset, horizon: int) -> Dataset:
    """A row for each step and task. A feature that has never changed within a task keeps its value; others are NaN."""
    tasks = learned.tasks
    assert tasks is not None
    codes, labels = pd.factorize(tasks, use_na_sentinel=False)
    if horizon * len(labels) * learned.X.shape[1] > limits.MAX_CELLS:
        raise TableError(
            f"{horizon:,} steps of {len(labels):,} tasks are over the limit of {limits.MAX_CELLS:,} values."
        )
    schema, past_times = _on_the_latest_clock(learned)
    X = np.tile(pd.DataFrame(learned.X).groupby(codes).last().to_numpy(), (horizon, 1))
    for name in changing_columns(learned):
        X[:, schema.spans[name]] = np.nan
    times = _next_times_of_tasks(schema, past_times, codes, horizon)
    steps = Table("the coming steps", pd.DataFrame({feature.name: times for feature in schema.time}))
    for feature in schema.time:
        if feature.name in schema.spans:
            X[:, schema.spans[feature.name]] = feature.read(steps, ())[1].reshape(len(X), -1)
    numbers = replace(schema, time=schema.time[:1], missing=()).times(steps)
    own_labels = tasks[np.unique(codes, return_index=True)[1]]
    return Dataset(X, np.full(len(X), np.nan), np.tile(own_labels, horizon), np.arange(len(X)), [], schema, numbers)


def _next_times_of_tasks(schema: Schema, times: np.ndarray, codes: np.ndarray, horizon: int) -> pd.Index:
    """By step, and then by task. Tasks share their times, unless each reports evenly on a clock of its own."""
    rows = pd.DataFrame({"task": codes, "time": times}).dropna().drop_duplicates().sort_values("time")
    own_gaps = rows.groupby("task").time.diff().dropna()
    step = own_gaps.median()
    shared_step = rows.time.drop_duplicates().diff().median()
    is_even = ((own_gaps / step - 1).abs() < _LEEWAY).mean() > _EVEN
    if not (is_even and step > (1 + _LEEWAY) * shared_step):
        return next_times(schema, times, horizon).repeat(codes.max() + 1)
    coming = []
    for task in range(codes.max() + 1):
        own = rows.time[rows.task == task].to_numpy()
        if len(own) < 2:  # it takes the others' step
            own = (own[0] if len(own) else rows.time.max()) - step * np.arange(2)
        coming.append(next_times(schema, own, horizon))
    by_task = coming[0].append(coming[1:])
    return by_task[np.arange(len(by_task)).reshape(-1, horizon).T.ravel()]


def changing_columns(learned: Dataset) -> list[str]:
    """The features, other than the time, that have changed within a task."""
    assert learned.schema is not None
    by_task = pd.DataFrame(learned.X).groupby(pd.factorize(learned.tasks, use_na_sentinel=False)[0])
    changes = (by_task.max() > by_task.min()).any().to_numpy()
    time_names = [one.name for one in learned.schema.time]
    return [name for name, span in learned.schema.spans.items() if name not in time_names and changes[span].any()]


def _on_the_latest_clock(learned: Dataset) -> tuple[Schema, np.ndarray]:
    """The schema and the times. Where nothing says when the clock will change next, its latest offset goes on."""
    schema = learned.schema
    times = learned.times
    assert schema is not None and times is not None
    time = schema.time[0]
    if not (has_unnamed_summer_time(time.zone) and time.name in schema.spans):
        return schema, times
    on_the_clock = instants_of(learned.X[:, schema.spans[time.name].start])
    offset = round((on_the_clock - times)[np.nanargmax(times)])
    return replace(schema, time=(replace(time, zone=str(offset)), *schema.time[1:])), on_the_clock - offset


def as_frame(rows: Dataset) -> pd.DataFrame:
    """The table that these rows are the encoding of. Tasks that have no column of their own are under "task"."""
    schema = rows.schema
    tasks = rows.tasks
    assert schema is not None and tasks is not None and rows.times is not None
    columns: dict[str, Any] = {}
    if len(schema.task_columns) > 1:
        columns |= dict(zip(schema.task_columns, map(list, zip(*tasks, strict=True)), strict=True))
    elif any(label is not None for label in tasks):
        columns[next(iter(schema.task_columns), "task")] = tasks.tolist()
    times = schema.shown_times(rows.times)
    if len(schema.time) > 1:
        columns |= {schema.time[0].name: times.normalize(), schema.time[1].name: times.time}
    else:
        columns[schema.time[0].name] = times
    for feature in schema.features:
        columns.setdefault(feature.name, _cells(feature, rows.X[:, schema.spans[feature.name]]))
    frame = pd.DataFrame(columns)
    return frame.set_index(UNNAMED_INDEX).rename_axis(None) if UNNAMED_INDEX in frame else frame


def _cells(feature: Feature, values: np.ndarray) -> Any:
    first = values[:, 0]
    if feature.type == "category":
        return np.array([*feature.levels, None], object)[np.where((values == 1).any(axis=1), values.argmax(axis=1), -1)]
    if feature.type == "time":
        return timestamps(np.round(np.arctan2(first, values[:, 1]) / (2 * np.pi) * _DAY.total_seconds()), None).time
    if feature.type in ("date", "datetime"):
        return timestamps(instants_of(first), None)
    if feature.type == "duration":
        return pd.to_timedelta(first, "s")
    return [f"{value!r}%" if value == value else None for value in first.tolist()] if feature.unit == "%" else first
