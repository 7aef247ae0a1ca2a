"""`ewa update` and `ewa remove`. The model is replaced last, so whatever stops them leaves the last good one."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ewa.cli.inputs import as_key, encoded, warn_of_gaps, warn_of_unknown_columns
from ewa.cli.learner import Learner
from ewa.cli.outputs import claimed, keep_aside
from ewa.cli.results import PREDICTIONS, REPORT, counted, prediction_columns, print_update, warn_of_outliers
from ewa.cli.shell import print_json, say, warn
from ewa.tables import Dataset, Schema, Table, write_csv
from ewa.tables.dataset import encode_given
from ewa.tables.messages import listed, quoted


class Options(NamedTuple):
    task: str | None
    target: str | None
    key: list[str] | None  # which the model keeps from then on, as it does the column of weights
    weight: str | None
    again: bool
    allow_gap: bool


def update_model(path: Path, table: Table, out: Path | None, options: Options, as_json: bool) -> None:
    path.stat()  # so that a wrong path makes no folder
    path = path.resolve()
    with claimed(path.parent), nullcontext() if out is None or out.resolve() == path.parent else claimed(out):
        learner = Learner.open(path)
        settings = learner.model.key, learner.model.schema_ and learner.model.schema_.weight
        if options.key:
            learner.model.set_params(key=as_key(table, options.key))
        dataset = _dataset(learner, table, options)
        assert dataset.schema is not None
        outcome = learner.learn(dataset, again=options.again, allow_gap=options.allow_gap)
        warn_of_outliers(table.name, dataset.lines[outcome.is_set_aside], dataset.y[outcome.is_set_aside])
        record = learner.record()
        shown = np.flatnonzero(np.isin(outcome.status, ("new", "replaced", "no y")))
        if out is not None and len(shown):
            from ewa.report.page import write_report

            keep_aside(out, [PREDICTIONS])
            write_csv(out / PREDICTIONS, prediction_columns(table, dataset, outcome.forecasts[shown], shown))
            write_report(out / REPORT, path.name, learner.estimators, dataset.schema, record)
            say(f"Wrote {PREDICTIONS} and {REPORT} in {out}")
        has_changed = np.isin(outcome.status, ("new", "replaced", "no weight")).any()
        if has_changed or settings != (learner.model.key, dataset.schema.weight):
            learner.model.save(path)
    print_update(record, dataset, outcome, as_json)


def remove_rows(path: Path, table: Table, task: str | None, target: str | None, as_json: bool) -> None:
    path.stat()
    path = path.resolve()
    with claimed(path.parent):
        learner = Learner.open(path)
        rows = encode_given(table, learner.schema_for(table, task, target))
        before = learner.model.n_samples_seen_
        learner.model.remove(rows, learner.targets(rows)).save(path)
    left = learner.model.n_samples_seen_
    if as_json:
        print_json({"removed": before - left, "rows": left})
    else:
        print(f"Removed {counted(before - left, 'row')}; the model has now learned {left:,}.")


def _dataset(learner: Learner, table: Table, options: Options) -> Dataset:
    schema = learner.schema_for(table, options.task, options.target)
    if options.weight:
        schema = replace(schema, weight=table.name_of(options.weight, "--weight"))
    if not schema.target:
        raise ValueError("the model does not know the name of its target. Give it with --target.")
    if schema.task is None and None not in learner.model.tasks_:
        raise ValueError("the model has named tasks, but does not know their column. Give it with --task.")
    if len(learner.classes) == 1:
        raise ValueError("the model has seen only one class. Teach it the other from Python, or use ewa run.")
    wider = schema.extended(table)
    dataset = encoded(table, wider)
    warn_of_unknown_columns(table, schema)
    _warn_of_new_levels(schema, wider)
    learner.warn_of_unknown_tasks(dataset, "it counts as a new one")
    warn_of_gaps(dataset)
    return dataset


def _warn_of_new_levels(schema: Schema, wider: Schema) -> None:
    for old, new in zip(schema.features, wider.features, strict=True):
        if levels := new.levels[len(old.levels) :]:
            warn(f"Column {quoted(new.name)} has the new category {listed(levels)}, which is added to the model.")
