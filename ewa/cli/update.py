"""`ewa update`."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from ewa.cli.inputs import encoded, warn_of_gaps, warn_of_unknown_columns
from ewa.cli.journal import Journal, table_entries
from ewa.cli.learner import Learner
from ewa.cli.outputs import claimed, keep_aside
from ewa.cli.repeats import repeated_rows
from ewa.cli.results import PREDICTIONS, REPORT, counted, prediction_columns, print_update, warn_of_wild_rows
from ewa.cli.shell import say, warn
from ewa.tables import Dataset, Schema, Table, write_csv
from ewa.tables.messages import listed, quoted


def update_model(
    path: Path, table: Table, out: Path | None, *, task: str | None, target: str | None, again: bool, as_json: bool
) -> None:
    """The model is replaced last, so whatever stops the command leaves the last good one, to be updated again."""
    path.stat()  # so that a wrong path makes no folder
    path = path.resolve()
    with claimed(path.parent), nullcontext() if out is None or out.resolve() == path.parent else claimed(out):
        learner = Learner.open(path)
        journal = Journal.of(learner)
        dataset = _dataset(learner, table, task, target)
        entries = table_entries(table, dataset, journal.identifying, learner.width)
        labelled = ~np.isnan(dataset.y)
        repeated = np.zeros(len(dataset), bool)
        if not again:
            repeated[labelled] = repeated_rows(journal, entries[labelled], dataset[labelled])
        if repeated.any():
            warn(
                f"{table.name}: the model has already learned {counted(int(repeated.sum()), 'row')} of {len(table):,}, "
                f"the first in line {dataset.lines[repeated][0]}. They are passed over; --again learns them anyway."
            )
        rows = np.flatnonzero(~repeated)
        new = dataset[rows]
        forecasts = _learn(learner, new, table.name)
        learned = replace(entries[rows], forecasts=forecasts)[labelled[rows]]
        if len(learned):
            journal = journal.plus(learned)
            journal.keep_in(learner)
        record = journal.entries.record(len(learner.classes))
        if out is not None and len(new):
            from ewa.report.page import write_report

            keep_aside(out, [PREDICTIONS])
            write_csv(out / PREDICTIONS, prediction_columns(table, dataset, forecasts, rows))
            write_report(out / REPORT, path.name, learner.estimators, dataset.schema, record)
            say(f"Wrote {PREDICTIONS} and {REPORT} in {out}")
        if len(learned):
            learner.model.save(path)
    print_update(record, len(learned), int(repeated.sum()), len(new) - len(learned), as_json)


def _dataset(learner: Learner, table: Table, task: str | None, target: str | None) -> Dataset:
    schema = learner.schema_for(table, task, target)
    if not schema.target:
        raise ValueError("the model does not know the name of its target. Give it with --target.")
    if schema.task is None and None not in learner.first.tasks_:
        raise ValueError("the model has named tasks, but does not know their column. Give it with --task.")
    if len(learner.classes) == 1:
        raise ValueError("the model has seen only one class. Teach it the other from Python, or use ewa run.")
    wider = schema.extended(table)
    dataset = encoded(table, wider)
    warn_of_unknown_columns(table, schema)
    _warn_of_new_levels(schema, wider)
    learner.warn_of_unknown_tasks(dataset, "it is learned as a new one")
    return dataset


def _warn_of_new_levels(schema: Schema, wider: Schema) -> None:
    for old, new in zip(schema.features, wider.features, strict=True):
        if levels := new.levels[len(old.levels) :]:
            warn(f"Column {quoted(new.name)} has the new category {listed(levels)}, which is added to the model.")


def _learn(learner: Learner, dataset: Dataset, name: str) -> np.ndarray:
    warn_of_gaps(dataset)
    blocks = list(learner.learn(dataset))
    wild = [row for block in blocks for row in block.set_aside]
    warn_of_wild_rows(name, dataset.lines[wild], dataset.y[wild])
    return np.vstack([np.empty((0, learner.width)), *(block.forecasts for block in blocks)])
