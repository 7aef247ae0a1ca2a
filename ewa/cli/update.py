"""`ewa update`."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from ewa.cli.inputs import encoded, time_order, warn_of_gaps, warn_of_unknown_columns
from ewa.cli.journal import Entries, Journal, table_entries
from ewa.cli.learner import Learner
from ewa.cli.outputs import claimed, keep_aside
from ewa.cli.repeats import repeated_rows
from ewa.cli.results import PREDICTIONS, REPORT, counted, prediction_columns, print_update, warn_of_outliers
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
        dataset = replace(_dataset(learner, table, task, target), may_replace=not again)
        assert dataset.schema is not None
        entries = table_entries(table, dataset, journal.identifying, learner.width)
        order = time_order(dataset)
        if not again:
            order = _without_repeats(order, learner, journal, entries, dataset, table.name)
        status, numbers = np.full(len(dataset), "unchanged"), np.full(len(dataset), -1)
        entries.forecasts[order], status[order], numbers[order] = _learn(learner, dataset[order], table.name)
        learned = np.flatnonzero(numbers >= 0)
        journal = journal.plus(entries[learned], numbers[learned], learner.first.n_samples_seen_)
        record, shown = journal.entries.record(dataset.schema), np.flatnonzero(status != "unchanged")
        if out is not None and len(shown):
            from ewa.report.page import write_report

            keep_aside(out, [PREDICTIONS])
            write_csv(out / PREDICTIONS, prediction_columns(table, dataset, entries.forecasts[shown], shown))
            write_report(out / REPORT, path.name, learner.estimators, dataset.schema, record)
            say(f"Wrote {PREDICTIONS} and {REPORT} in {out}")
        if len(learned):
            journal.keep_in(learner)
            learner.model.save(path)
    print_update(record, numbers[learned], status, as_json)


def _without_repeats(
    order: np.ndarray, learner: Learner, journal: Journal, entries: Entries, dataset: Dataset, name: str
) -> np.ndarray:
    """Less the rows that were sent before, among those that the model cannot know by their task and time."""
    is_judged = ~np.isnan(dataset.y)
    if learner.first.knows_rows_by_time():
        is_judged &= np.isnan(entries.times)
    rows = order[is_judged[order]]
    if not np.isin(entries.fingerprints[rows], journal.entries.fingerprints).any():
        return order
    repeated = rows[repeated_rows(journal, entries[rows], learner.first.remembered())]
    if len(repeated):
        warn(
            f"{name}: the model has already learned {counted(len(repeated), 'row')} of {len(dataset):,}, the first in "
            f"line {dataset.lines[repeated].min()}. They are passed over; --again learns them anyway."
        )
    return order[~np.isin(order, repeated)]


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


def _learn(learner: Learner, dataset: Dataset, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows' forecasts, statuses and numbers."""
    warn_of_gaps(dataset)
    forecasts, status, numbers = (
        np.empty((len(dataset), learner.width)),
        np.empty(len(dataset), "U9"),
        np.empty(len(dataset), int),
    )
    outliers: list[int] = []
    for block in learner.learn(dataset):
        forecasts[block.rows], status[block.rows], numbers[block.rows] = block.forecasts, block.status, block.numbers
        outliers += block.set_aside.tolist()
    warn_of_outliers(name, dataset.lines[outliers], dataset.y[outliers])
    return forecasts, status, numbers
