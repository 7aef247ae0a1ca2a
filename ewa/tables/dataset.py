"""A table as arrays. Given the schema, each row's values depend on that row alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ewa.tables.identity import identifier_hashes
from ewa.tables.labels import cell_labels, lookalike_warnings, read_labels
from ewa.tables.messages import TableError, listed, printable, quoted
from ewa.tables.numbers import is_number, read_numbers, require_numbers
from ewa.tables.schema import Schema
from ewa.tables.table import Column, Table


@dataclass(frozen=True, eq=False)
class Dataset:
    X: np.ndarray  # (n, d), NaN where missing
    y: np.ndarray  # (n,), NaN where missing; for classification, the index into the schema's classes
    tasks: np.ndarray | None  # (n,) labels as typed
    lines: np.ndarray  # (n,) line of each row in the file
    warnings: list[str]  # those that the schema's own do not include
    schema: Schema | None = None
    times: np.ndarray | None = None  # (n,) if the schema has a time; NaN where it is missing
    ids: np.ndarray | None = None  # (n, identifiers) hashes, of rows that are to be learned or removed
    weights: np.ndarray | None = None  # (n,) if the schema has a column of them
    source: str | None = None  # the name of the file

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> "Dataset":
        names = ("X", "y", "tasks", "lines", "times", "ids", "weights")
        return replace(self, **{name: part[rows] for name in names if (part := getattr(self, name)) is not None})


def encode(table: Table, schema: Schema, *, need_target: bool = True) -> Dataset:
    """Turn a table into arrays, matching its columns to the schema's by name."""
    schema.check_size(table)
    if len(absent := [name for name in schema.spans if table.find(name) is None]) > 1:
        raise TableError(
            f"{table.name} has none of the columns {listed(absent, 20)} (features of the model). "
            f"Its columns are {listed(table.columns, 20)}."
        )
    target = table.column(schema.target, "the target") if need_target else schema.target and table.find(schema.target)
    warnings: list[str] = []
    parts = [_tasks(table, table.column(name, "the task"), warnings) for name in schema.task_columns]
    tasks = np.fromiter(zip(*parts, strict=True), object) if len(parts) > 1 else next(iter(parts), None)
    times = schema.times(table) if schema.time else None
    y = np.full(len(table), np.nan) if not target else _target(table, target, schema)
    X = np.empty((len(table), len(schema.feature_names)))
    start = 0
    for feature in schema.features:
        found, values = feature.read(table, schema.markers(table))
        block = X[:, start : start + len(feature.names)]
        start += len(feature.names)
        if feature.type != "category":
            block[:] = values.reshape(block.shape)
            continue
        known = len(feature.levels)
        block[:] = values[:, None] == np.arange(known)
        block[values < 0] = np.nan
        column = table.column(feature.name, "a category")
        if unseen := found.levels[known:]:
            place = printable(table.place(column, values >= known))
            warnings.append(f"{place}: the model has not seen {listed(unseen)}; such rows are in no category.")
        warnings += lookalike_warnings(column.name, found.levels)
    unreported = [warning for warning in table.warnings + warnings if warning not in schema.warnings]
    dataset = Dataset(X, y, tasks, table.lines.copy(), unreported, schema, times, source=table.name)
    if not need_target:
        return dataset
    return replace(dataset, ids=identifier_hashes(table, schema), weights=_weights(table, schema, y))


def encode_given(table: Table, schema: Schema) -> Dataset:
    """For rows that are only to be found again, from whichever of the schema's columns the table has."""
    given = replace(schema, features=tuple(feature for feature in schema.features if table.find(feature.name)))
    if not all(map(table.find, schema.task_columns)):
        given = replace(given, task=None)
    dataset = encode(table, given, need_target=False)
    X = np.full((len(table), len(schema.feature_names)), np.nan)
    for name, span in given.spans.items():
        X[:, schema.spans[name]] = dataset.X[:, span]
    return replace(dataset, X=X, schema=schema, ids=identifier_hashes(table, schema))


def _weights(table: Table, schema: Schema, y: np.ndarray) -> np.ndarray | None:
    if schema.weight is None:
        return None
    column = table.column(schema.weight, "the weight")
    weights = require_numbers(table, column, read_numbers(table, column, schema.markers(table)))
    if (is_bad := ~(weights >= 0) & ~np.isnan(y)).any():
        raise table.refusal(column, is_bad, "is no weight. Give a number that is not negative; 0 leaves the row out.")
    return np.where(np.isnan(y), 1.0, weights)


def _tasks(table: Table, column: Column, warnings: list[str]) -> np.ndarray:
    codes, labels = cell_labels(column)
    tasks = np.array(labels, dtype=object)[codes]
    if "" in labels:
        place = table.place(column, tasks == "")
        raise TableError(f"{place}: the task is empty. Give every row its task, or remove the row.")
    warnings += lookalike_warnings(column.name, labels)
    return tasks


def _target(table: Table, column: Column, schema: Schema) -> np.ndarray:
    markers = schema.markers(table)
    if schema.classes and not all(map(is_number, schema.classes)):
        codes = read_labels(column, markers, schema.classes, is_target=True)[0]
    else:
        numbers = schema.target_feature.numbers(table, column, markers)
        values = require_numbers(table, column, numbers, is_target=True)
        if not schema.classes:
            return values.copy()
        matches = [np.isnan(values), *(values == float(label) for label in schema.classes)]
        codes = np.select(matches, range(-1, len(schema.classes)), len(schema.classes))
    unknown = codes >= len(schema.classes)
    if unknown.any():
        classes = " and ".join(map(quoted, schema.classes)) if len(schema.classes) == 2 else listed(schema.classes)
        which = "neither" if len(schema.classes) == 2 else "none"
        raise table.refusal(column, unknown, f"is {which} of the model's classes, {classes}. Correct it.")
    return np.where(codes < 0, np.nan, codes)
