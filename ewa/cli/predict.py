"""`ewa predict`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ewa.cli.inputs import encoded, warn_of_gaps, warn_of_unknown_columns
from ewa.cli.learner import Learner
from ewa.cli.outputs import make_folder, refuse_to_replace
from ewa.cli.results import PREDICTIONS, forecast_columns, prediction_columns, time_text
from ewa.tables import Table, write_csv
from ewa.tables.future import changing_columns, future_rows
from ewa.tables.messages import listed


def output_file(out: Path, sources: list[str | Path]) -> Path:
    """`out` if it names a CSV file, and else a file in that folder."""
    file = out if out.suffix.lower() == ".csv" else out / PREDICTIONS
    for source in sources:
        refuse_to_replace(source, out.parent, [out.name])
        refuse_to_replace(source, file.parent, [file.name])
    if file != out:
        make_folder(out)
    return file


def predict(
    path: Path, table: Table | None, horizon: int | None, task: str | None, level: float, file: Path | None
) -> None:
    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, not {level}.")
    if table is None and horizon is None:
        raise ValueError("give a table of the rows to predict, or --horizon with the number of steps.")
    learner = Learner.open(path)
    if horizon is not None and not (learner.model.schema_ and learner.model.schema_.time):
        raise ValueError(f"--horizon needs a model that knows the time, and {path} does not. Train it with --time.")
    if table is None:
        assert horizon is not None
        columns = _of_coming_steps(learner, horizon, level)
    else:
        columns = _of_table(learner, table, horizon, task, level)
    write_csv(file or sys.stdout, columns)


def _of_table(learner: Learner, table: Table, horizon: int | None, task: str | None, level: float) -> dict[str, Any]:
    """With a horizon, of the table's first so many times after those that were learned."""
    schema = learner.schema_for(table, task)
    if task is None and not any(map(table.find, schema.task_columns)):
        schema = replace(schema, task=None)
    dataset = encoded(table, schema, need_target=False)
    warn_of_unknown_columns(table, schema)
    warn_of_gaps(dataset)
    learner.warn_of_unknown_tasks(dataset, "such rows get what all tasks have in common")
    rows = np.arange(len(dataset))
    steps = {}
    if horizon is not None:
        assert dataset.times is not None
        coming = np.unique(dataset.times[dataset.times > learner.model.latest_time()])
        if len(coming) < horizon:
            raise ValueError(
                f"--horizon is {horizon}, but {table.name} has {len(coming):,} times after the model's last."
            )
        rows = np.flatnonzero(np.isin(dataset.times, coming[:horizon]))
        steps = {"step": 1 + coming.searchsorted(dataset.times[rows])}
    return prediction_columns(table, dataset, learner.predict(dataset[rows], level), rows) | steps


def _of_coming_steps(learner: Learner, horizon: int, level: float) -> dict[str, Any]:
    learned = learner.model.remembered(filled=False)
    if needed := changing_columns(learned):
        raise ValueError(
            f"the coming rows need the column{'s' * (len(needed) > 1)} {listed(needed, 20)}, which the model cannot "
            "know. Give a table with their future values, or train without them by `ewa run --drop`."
        )
    rows = future_rows(learned, horizon)
    assert rows.schema is not None
    schema = learner.with_classes(rows.schema)
    rows = replace(rows, schema=schema)
    assert rows.times is not None
    columns = forecast_columns(rows, learner.predict(rows, level), rows.lines)
    name = schema.time[0].name.strip("()")
    when = {"step": 1 + rows.lines // (len(rows) // horizon)}
    return (
        columns
        | when
        | {f"input:{name}" if name in columns | when else name: time_text(schema.shown_times(rows.times))}
    )
