"""How well a backtest did at each distance, beside the seasonal naive forecast."""

import numpy as np
import pandas as pd

# For steps shorter than each of these many days, the season: a day, a week, 52 weeks and a year.
_SEASONS = (
    (0.9, pd.DateOffset(days=1)),
    (6, pd.DateOffset(days=7)),
    (27, pd.DateOffset(days=364)),
    (200, pd.DateOffset(years=1)),
)


def season_of(times: pd.Series) -> pd.DateOffset | None:
    """None for times that are no dates, or that lie a year apart."""
    if times.dtype.kind != "M":
        return None
    days = times.drop_duplicates().sort_values().diff().median() / pd.Timedelta(days=1)
    return next((season for longest, season in _SEASONS if days < longest), None)


def with_seasonal_naive(forecasts: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """A backtest with a `seasonal_naive` column. `rows` has the whole table's `task`, `time` and `y`.

    It is the task's latest y before the origin that lies whole seasons back; or else its last y, or the mean of all.
    """
    season = season_of(rows.time)
    means = rows.groupby(["time", "task"], as_index=False).y.mean()
    parts = []
    for origin, asked in forecasts.groupby("origin"):
        past = means[means.time <= origin]
        wanted = _local_times(asked.time)
        while season is not None and (wanted > _local_times(asked.origin)).any():
            wanted = wanted.where(wanted <= _local_times(asked.origin), wanted - season)
        if season is not None and _local_times(rows.time).dt.is_month_end.all():  # February's is not always the 28th
            wanted += pd.offsets.MonthEnd(0)
        known = past.y.groupby([past.task, _local_times(past.time)]).mean()
        seasonal = known.reindex(pd.MultiIndex.from_arrays([asked.task, wanted])).set_axis(asked.index)
        parts.append(seasonal.fillna(asked.task.map(past.groupby("task").y.last())).fillna(past.y.mean()))
    return forecasts.assign(seasonal_naive=pd.concat(parts))


def _local_times(times: pd.Series) -> pd.Series:
    """Dates without their zone, so that a day back is the same hour in summer and in winter."""
    return times.dt.tz_localize(None) if times.dtype.kind == "M" else times


def by_step(forecasts: pd.DataFrame) -> pd.DataFrame:
    """Each step's `rows`, root mean squared `error`, `seasonal_naive_error`, and `coverage` by the intervals."""
    y = forecasts.y
    steps = forecasts.step
    inside = ((forecasts.lower <= y) & (y <= forecasts.upper)).astype(float).where(forecasts.lower.notna())
    errors = {"error": forecasts.prediction - y, "seasonal_naive_error": forecasts.seasonal_naive - y}
    columns = {name: np.sqrt((error**2).groupby(steps).mean()) for name, error in errors.items()}
    return pd.DataFrame({"rows": steps.groupby(steps).size(), **columns, "coverage": inside.groupby(steps).mean()})
