"""The report of `ewa backtest`: forecasts with their bands, and the error and the coverage at each distance."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ewa.horizons import by_step, season_of
from ewa.plots import COLOURS, short_label
from ewa.report.accuracy import gain, label_dates
from ewa.report.rendering import picture, write_page

_DRAWN_TASKS = 6  # from the one that gains most on the seasonal naive forecast to the one that gains least
_DRAWN_ORIGINS = 3  # the last ones, whose forecasts do not overlap


def write_backtest(path: Path, title: str, schema: Any, forecasts: pd.DataFrame, rows: pd.DataFrame) -> None:
    """`forecasts` has its `seasonal_naive`, and `rows` the whole table's `task`, `time` and `y`."""
    steps = by_step(forecasts)
    whole = by_step(forecasts.assign(step=0)).iloc[0]
    tasks = by_step(forecasts.assign(step=forecasts.task))
    tasks = tasks.assign(gain=gain(tasks.error, tasks.seasonal_naive_error)).sort_values("gain", ascending=False)
    drawn = tasks.iloc[np.unique(np.linspace(0, len(tasks) - 1, _DRAWN_TASKS).round().astype(int))]
    unit = f"P({schema.classes[1]})" if schema.classes else schema.target
    bands = [
        (
            task,
            picture(
                partial(_bands, forecasts[forecasts.task == task.Index], rows[rows.task == task.Index], unit),
                height=2.8,
            ),
        )
        for task in drawn.itertuples()
    ]
    write_page(
        path,
        "backtest.html.jinja",
        title=title,
        target=schema.target,
        description=schema.describe(),
        forecasts=len(forecasts),
        origins=forecasts.origin.nunique(),
        has_season=season_of(rows.time) is not None,
        has_intervals=not schema.classes,
        whole=whole,
        gain=float(gain(whole.error, whole.seasonal_naive_error)),
        steps=list(steps.assign(gain=gain(steps.error, steps.seasonal_naive_error)).itertuples()),
        tasks=len(tasks),
        ahead=int((tasks.gain > 0).sum()),
        errors=picture(partial(_errors, steps, unit)),
        coverage=picture(partial(_coverage, steps)),
        bands=bands,
    )


def _errors(steps: pd.DataFrame, unit: str, *, ax: Axes) -> None:
    ax.plot(steps.error, "o-", color=COLOURS[0], markersize=4, label="model")
    ax.plot(steps.seasonal_naive_error, "o-", color=COLOURS[1], markersize=4, label="seasonal naive")
    ax.set(xlabel="steps ahead", ylim=(0, None))
    ax.set_ylabel(f"root mean squared error in {short_label(unit)}", parse_math=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.legend(frameon=False)


def _coverage(steps: pd.DataFrame, *, ax: Axes) -> None:
    ax.plot(steps.coverage, "o-", color=COLOURS[0], markersize=4, label="measured")
    ax.axhline(0.9, color=COLOURS[2], linestyle="--", label="promised")
    ax.set(xlabel="steps ahead", ylabel="share inside the 90% intervals", ylim=(0, 1.02))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1.0))
    ax.legend(frameon=False, loc="lower left")


def _bands(forecasts: pd.DataFrame, rows: pd.DataFrame, unit: str, *, ax: Axes) -> None:
    """One task's last forecasts, after as much of its past as one of them is long."""
    runs: list[pd.DataFrame] = []
    for origin, run in reversed(list(forecasts.groupby("origin"))):
        if len(runs) < _DRAWN_ORIGINS and (not runs or run.time.max() < runs[-1].index[0]):
            runs.append(run.groupby("time")[["prediction", "lower", "upper", "seasonal_naive"]].mean())
            first_origin = origin
    happened = rows[rows.time <= runs[0].index[-1]].groupby("time").y.mean()
    happened = happened.iloc[max(int((happened.index <= first_origin).sum()) - len(runs[0]), 0) :]
    ax.plot(happened, color="#333333", linewidth=1, label="what happened")
    for k, run in enumerate(runs):
        labels = ("forecast", "90% band", "seasonal naive") if k == 0 else (None, None, None)
        marker = "o" if len(run) == 1 else None
        ax.plot(run.prediction, color=COLOURS[0], linewidth=1.6, marker=marker, label=labels[0])
        ax.fill_between(run.index, run.lower, run.upper, color=COLOURS[0], alpha=0.2, label=labels[1])
        ax.plot(run.seasonal_naive, color=COLOURS[1], linewidth=1, linestyle=":", marker=marker, label=labels[2])
    if rows.time.dtype.kind == "M":
        label_dates(ax)
    ax.set_ylabel(short_label(unit), parse_math=False)
    ax.legend(
        frameon=False, ncols=4, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0, fontsize=8, columnspacing=1
    )
