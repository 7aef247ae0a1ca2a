"""A DataFrame as features, through the encoder of the command."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ewa.estimators.checks import warn
from ewa.tables import Schema, Table, TableError, encode
from ewa.tables.inference import infer_features
from ewa.tables.messages import listed


def without_tasks(X: Any, task_column: Any) -> tuple[Any, pd.Series | None]:
    """X without its task column, and that column if X has it. A whole number that is no column's name is a position."""
    if isinstance(X, pd.DataFrame) and task_column in X.columns:
        return X.drop(columns=[task_column]), X[task_column]
    if not isinstance(task_column, str | int | np.integer) or isinstance(task_column, bool):
        raise TypeError(f"task_column must be a column's name or position, not {task_column!r}")
    if isinstance(task_column, str):
        return X, None
    frame = pd.DataFrame(X).infer_objects()
    if not -frame.shape[1] <= task_column < frame.shape[1]:
        raise ValueError(f"task_column is {task_column}, but X has {frame.shape[1]} columns")
    return without_tasks(frame, frame.columns[task_column])


def holds_numbers(frame: pd.DataFrame) -> bool:
    return all(dtype.kind in "biuf" for dtype in frame.dtypes)


def has_names(frame: pd.DataFrame) -> bool:
    return frame.columns.is_unique and all(isinstance(name, str) for name in frame.columns)


def first_schema(frame: pd.DataFrame) -> Schema:
    """The columns' types, which are read ahead from the first rows that a model is given."""
    if holds_numbers(frame):
        return Schema.of_numbers(frame.columns)
    table = _as_table(frame)
    with _in_pythons_words():
        features, notes = infer_features(table, list(table.data.values()))
    if not features:
        raise ValueError(" ".join(["X has no column to predict from.", *notes]))
    for note in notes:
        warn(note)
    used = {feature.name for feature in features}
    unused = tuple(name for name in table.columns if name not in used)
    return Schema("", None, "regression", None, features, unused=unused)


def encoded(frame: pd.DataFrame, schema: Schema, *, learning: bool) -> tuple[np.ndarray, Schema]:
    """The features, with NaN where one is missing; and the schema, with any new levels if the rows are learned."""
    if not len(frame):
        raise ValueError("X has no rows")
    names = schema.feature_names
    if holds_numbers(frame) and len(names) == frame.shape[1] and set(names) == set(frame.columns):
        values = (frame if names == list(frame.columns) else frame[names]).to_numpy(float, na_value=np.nan)
        if not schema.missing or names != list(schema.spans):  # else markers may be among the numbers
            return values, schema
    table = _as_table(frame)
    _check_columns(table, schema)
    features_only = replace(schema, target="", task=None)
    with _in_pythons_words():
        if learning:
            features_only = features_only.extended(table)
        dataset = encode(table, features_only, need_target=False)
    for warning in dataset.warnings:
        warn(warning)
    return dataset.X, replace(schema, features=features_only.features)


def _as_table(frame: pd.DataFrame) -> Table:
    return Table("X", frame.reset_index(drop=True), np.arange(len(frame)))


def _check_columns(table: Table, schema: Schema) -> None:
    if absent := [name for name in schema.spans if table.find(name) is None]:
        raise ValueError(
            f"X lacks the column {listed(absent)}, and has {listed(table.columns, 20)}. "
            "The feature names should match those that were passed during fit"
        )
    if unknown := schema.unknown_columns(table):
        warn(f"the model does not know the column {listed(unknown)}, which is ignored")


@contextmanager
def _in_pythons_words() -> Iterator[None]:
    """A table's refusal speaks of lines, and advises the command's flags."""
    try:
        yield
    except TableError as error:
        sentences = re.split(r"(?<=[.)]) (?=[A-Z])", str(error).replace("X, line ", "X, row ", 1))
        kept = [sentences[0], *(sentence for sentence in sentences[1:] if " --" not in sentence)]
        advice = ["Correct the column, give it its type in pandas, or drop it."] if kept != sentences else []
        raise TableError(" ".join(kept + advice)) from None
