"""The report's first parts: the model beside simple baselines, in all, by task and over time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from ewa.plots import COLOURS, short_label
from ewa.scores import MODEL, Record

_POINTS = 120  # of a line over time, beyond which its swings hide each other
_FEWEST_ROWS = 10  # of a task that is ranked among the worst, since with fewer the worst are merely the unluckiest


def overall(record: Record) -> pd.DataFrame:
    """For the model and then each baseline, best first: its `error`, and its `other` measure.

    Those are the root mean squared and the mean absolute error, or the log loss and the share that is right.
    """
    y = record.y[record.scored]

    def other(forecast: np.ndarray) -> float:
        if not record.log_loss:
            return float(np.abs(forecast - y).mean())
        return float(((forecast > 0.5 if forecast.ndim == 1 else forecast.argmax(axis=1)) == y).mean())

    table = pd.DataFrame({"error": _errors(record, record.losses.mean())})
    table["other"] = [other(forecast) for forecast in record.forecasts.values()]
    return pd.concat([table[:1], table[1:].sort_values("error", kind="stable")])


def by_task(record: Record) -> pd.DataFrame:
    """Each task beside its own best baseline, the worst first."""
    codes = record.codes[record.scored]
    groups = record.losses.groupby(codes)
    errors = _errors(record, groups.mean())
    simple = errors.drop(columns=MODEL)
    table = pd.DataFrame(
        {"rows": groups.size(), "error": errors[MODEL], "baseline": simple.idxmin(axis=1), "best": simple.min(axis=1)}
    )
    table["gain"] = gain(table.error, table.best)
    covered = record.covered()
    table["coverage"] = np.nan if covered is None else pd.Series(covered).groupby(codes).mean()
    firsts = np.unique(record.codes, return_index=True)[1]
    table["name"] = "all rows" if record.tasks is None else record.tasks[firsts][table.index]
    table["few"] = table.rows < min(_FEWEST_ROWS, table.rows.max())
    return table.sort_values(["few", "gain"], kind="stable")


def gain(error: Any, baseline: Any) -> Any:
    """The share of the baseline's error that the model saves. It is -inf where only the baseline is exact."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(error == baseline, 0.0, 1 - np.divide(error, baseline))


def over_time(record: Record, target: str, task: int | None = None, of_class: int = 1, *, ax: Axes) -> None:
    """The means of y and of its forecast in runs of neighbouring rows, of all tasks or of one."""
    rows = record.scored
    if task is not None:
        rows = rows[record.codes[rows] == task]
    columns = {"y": record.y[rows], "forecast": record.predictions[rows]}
    if record.predictions.ndim == 2:
        columns = {"y": 1.0 * (record.y[rows] == of_class), "forecast": record.predictions[rows, of_class]}
    if task is not None and record.intervals is not None:
        columns |= dict(zip(("lower", "upper"), record.intervals[rows].T, strict=True))
    dated = record.dates is not None and not np.isnat(record.dates[rows]).all()
    if dated:
        assert record.dates is not None
        times = pd.Series(record.dates[rows])
    elif record.times is not None:
        times = pd.Series(record.times[rows])
    else:
        times = pd.Series(record.codes).groupby(record.codes).cumcount()[rows].reset_index(drop=True) + 1
    ranks = times.rank(method="dense") - 1
    width = np.ceil((ranks.max() + 1) / _POINTS)
    if record.log_loss:  # a share needs several rows
        width = max(width, np.ceil(_FEWEST_ROWS * (ranks.max() + 1) / len(rows)))
    means = pd.DataFrame(columns | {"time": times}).groupby(ranks // width).mean()
    marker = "o" if len(means) < _FEWEST_ROWS else None
    ax.plot(means.time, means.y, color="#333333", linewidth=1, marker=marker, label="what happened")
    ax.plot(means.time, means.forecast, color=COLOURS[0], linewidth=1.6, marker=marker, label="forecast")
    if "lower" in means:
        ax.fill_between(means.time, means.lower, means.upper, color=COLOURS[0], alpha=0.2, label="a row's 90% band")
    if dated:
        label_dates(ax)
    rows_label = "row" if record.tasks is None else "row within its task"
    ax.set_xlabel(rows_label if record.times is None else "time")
    ax.set_ylabel(short_label(target), parse_math=False)
    ax.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)


def label_dates(ax: Axes) -> None:
    ax.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=8))
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def _errors(record: Record, mean_losses: Any) -> Any:
    return mean_losses if record.log_loss else np.sqrt(mean_losses)
