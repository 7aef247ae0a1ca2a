"""`ewa backtest`."""

from pathlib import Path

import numpy as np
import pandas as pd

import ewa
from ewa.cli.inputs import encoded, warn_of_gaps
from ewa.cli.outputs import claimed, keep_aside
from ewa.cli.results import REPORT, counted, time_text
from ewa.cli.run import Options, estimator_settings, first_schema
from ewa.cli.shell import print_json, say
from ewa.horizons import by_step, with_seasonal_naive
from ewa.tables import Table, write_csv
from ewa.tables.matching import spelling
from ewa.tables.messages import quoted
from ewa.tables.times import placed_times

FORECASTS = "backtest.csv"
FILES = (FORECASTS, REPORT)


def backtest_table(table: Table, options: Options, horizon: int, origins: int, out: Path | None, as_json: bool) -> None:
    with claimed(out):
        schema = first_schema(table, options)
        if len(schema.classes or ()) > 2:
            raise ValueError(
                f"ewa backtest takes a target of numbers or of two classes, not of {len(schema.classes or ())}."
            )
        dataset = encoded(table, schema)
        warn_of_gaps(dataset)
        kind = ewa.SingleIndexClassifier if schema.classes else ewa.SingleIndexRegressor
        model = kind(**estimator_settings(table, options))
        found = ewa.backtest(model, dataset, dataset.y, horizon=horizon, origins=origins)
        found["task"] = found.task.map(_name)
        names = pd.Series([None] * len(dataset) if dataset.tasks is None else dataset.tasks).map(_name)
        times = (
            names.groupby(names).cumcount()
            if dataset.times is None
            else schema.shown_times(placed_times(dataset.times, 0.0))
        )
        rows = pd.DataFrame({"task": names, "time": times, "y": dataset.y}).dropna()
        found = with_seasonal_naive(found, rows)
        if out is not None:
            from ewa.report.backtest import write_backtest

            keep_aside(out, FILES)
            texts = {name: time_text(pd.Index(found[name])) for name in ("origin", "time")}
            write_csv(out / FORECASTS, {name: texts.get(name, found[name].to_numpy()) for name in found})
            write_backtest(out / REPORT, Path(table.name).name, schema, found, rows)
            say(f"Wrote {FORECASTS} and {REPORT} in {out}")
    steps = by_step(found)
    if as_json:
        whole = by_step(found.assign(step=0)).iloc[0].to_dict() | {"rows": len(found)}
        by_distance = steps.reset_index().to_dict("records")
        print_json({"horizon": horizon, "origins": found.origin.nunique(), **whole, "steps": by_distance})
        return
    print(f"{counted(len(found), 'forecast')} from {counted(found.origin.nunique(), 'origin')}: {schema.describe()}")
    if schema.classes:
        print(f"The errors are those of the probability of {quoted(schema.classes[1])}, against 0 or 1.")
    coverage = "" if schema.classes else "inside 90% intervals"
    print(f"{'step':>5}{'root mean squared error':>25}{'seasonal naive':>16}{coverage:>22}")
    for step in steps.itertuples():
        coverage = "" if np.isnan(step.coverage) else f"{step.coverage:.0%}"
        print(f"{step.Index:>5}{step.error:>25.4g}{step.seasonal_naive_error:>16.4g}{coverage:>22}")


def _name(task: object) -> str:
    return "" if task is None else spelling(task)
