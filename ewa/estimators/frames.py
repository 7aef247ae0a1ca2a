"""A DataFrame as features and times, through the encoder of the command."""

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ewa.estimators.checks import warn
from ewa.tables import Schema, Table, TableError, encode, with_time
from ewa.tables.dataset import encode_given
from ewa.tables.identity import identifier_hashes, only_labels, with_identifiers
from ewa.tables.inference import infer_features
from ewa.tables.messages import listed
from ewa.tables.table import UNNAMED_INDEX


class Encoded(NamedTuple):
    X: np.ndarray  # NaN where a value is missing
    schema: Schema
    times: np.ndarray | None
    ids: np.ndarray | None = None  # of rows that are learned or removed


def as_pandas(X: Any) -> Any:
    """A polars frame or an Arrow table as a DataFrame. Anything else stays as it is."""
    return X.to_pandas() if hasattr(X, "to_pandas") and hasattr(X, "columns") else X


def without_tasks(X: Any, task_column: Any) -> tuple[Any, pd.Series | None, tuple[Hashable, ...]]:
    """X without its task columns; and, if X has them, the rows' labels and those columns' names.

    Several columns give tuples. A whole number that is no column's name is a position.
    """
    wanted = task_column if isinstance(task_column, list | tuple) else [task_column]
    if not wanted or not all(isinstance(one, str | int | np.integer) and not isinstance(one, bool) for one in wanted):
        raise TypeError(f"task_column must be a column's name or position, or a list of them, not {task_column!r}")
    if not isinstance(X, pd.DataFrame) and any(isinstance(one, str) for one in wanted):
        return X, None, ()
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).infer_objects()
    names = tuple(_column_name(frame, one) for one in wanted)
    absent = [name for name in names if name not in frame.columns]
    if len(absent) == len(names):
        return X, None, ()
    if absent:
        raise ValueError(f"X lacks the column {listed(absent)}, which is a part of the task_column")
    if len(names) == 1:
        return frame.drop(columns=list(names)), frame[names[0]], names
    for name in names:
        if frame[name].isna().any():
            raise ValueError(f"the task's column {name!r} is missing in row {frame[name].isna().argmax()}")
    return frame.drop(columns=list(names)), pd.Series(zip(*(frame[name] for name in names), strict=True)), names


def _column_name(frame: pd.DataFrame, wanted: Any) -> Any:
    if isinstance(wanted, str) or wanted in frame.columns:
        return wanted
    if not -frame.shape[1] <= wanted < frame.shape[1]:
        raise ValueError(f"task_column is {wanted}, but X has {frame.shape[1]} columns")
    return frame.columns[wanted]


def holds_numbers(frame: pd.DataFrame) -> bool:
    return all(dtype.kind in "biuf" for dtype in frame.dtypes)


def has_names(frame: pd.DataFrame) -> bool:
    return frame.columns.is_unique and all(isinstance(name, str) for name in frame.columns)


def first_schema(frame: pd.DataFrame, time_column: Any, key: list[str], labels: list[Hashable]) -> Schema:
    """The columns' types, the time and the identifiers, which are read ahead from a model's first rows."""
    if not (time_column is None or isinstance(time_column, str)):
        raise TypeError(f"time_column must be 'auto', a column's name or None, not {time_column!r}")
    levels = [
        name for name, level in _index_levels(frame).items() if name in (time_column, *key) or _holds_dates(level)
    ]
    if holds_numbers(frame) and time_column in ("auto", None) and not (levels or key):
        whole_numbers = frame.loc[:, (frame.to_numpy(float, na_value=0.0) % 1 == 0).all(axis=0)]
        return with_identifiers(_as_table(whole_numbers, []), Schema.of_numbers(frame.columns))
    table = _as_table(frame, levels)
    with _in_pythons_words():
        no_features = {*levels, *only_labels(table, key, time_column)}
        own = [column for name, column in table.data.items() if name not in no_features]
        schema = Schema.of_numbers(name for name in frame.columns if name not in no_features)
        notes = list[str]()
        if not holds_numbers(frame):
            features, notes = infer_features(table, own)
            schema = replace(schema, features=features)
        if not schema.features:
            raise ValueError(" ".join(["X has no column to predict from.", *notes]))
        schema = replace(schema, unused=tuple(name for name in table.columns if name not in (*levels, *schema.spans)))
        known = len(table.warnings)
        schema = with_time(table, schema, time_column, np.fromiter(labels, object), key)
        schema = with_identifiers(table, schema, key)
    for note in notes + table.warnings[known:]:
        warn(note)
    return schema


def encoded(frame: pd.DataFrame, schema: Schema, *, learning: bool) -> Encoded:
    """The schema gains any new levels, if the rows are learned."""
    if not len(frame):
        raise ValueError("X has no rows")
    names = schema.feature_names
    levels = [feature.name for feature in (*schema.time, *schema.identifiers)]
    is_plain = schema.keeps_numbers or names != list(schema.spans)  # the second are features that were encoded before
    if holds_numbers(frame) and len(names) == frame.shape[1] and set(names) == set(frame.columns) and is_plain:
        values = (frame if names == list(frame.columns) else frame[names]).to_numpy(float, na_value=np.nan)
        if not schema.time or names != list(schema.spans):
            ids = identifier_hashes(_as_table(frame, levels), schema) if learning and schema.identifiers else None
            return Encoded(values, schema, schema.times_in(values), ids)
    table = _as_table(frame, levels)
    _check_columns(table, schema)
    features_only = replace(schema, target="", task=None)
    with _in_pythons_words():
        if learning:
            features_only = features_only.extended(table)
        dataset = encode(table, features_only, need_target=False)
        ids = identifier_hashes(table, schema) if learning else None
    for warning in dataset.warnings:
        warn(warning)
    wider = replace(schema, features=features_only.features, time=features_only.time)
    return Encoded(dataset.X, wider, dataset.times, ids)


def encoded_as_given(frame: pd.DataFrame, schema: Schema) -> Encoded:
    """Rows that are only to be found again, and so may lack columns."""
    table = _as_table(frame, [feature.name for feature in (*schema.time, *schema.identifiers)])
    with _in_pythons_words():
        dataset = encode_given(table, replace(schema, target="", task=None))
    return Encoded(dataset.X, schema, dataset.times, dataset.ids)


def _index_levels(frame: pd.DataFrame) -> dict[str, pd.Index]:
    """Those whose names no column has. Of several with no name, the first that holds dates is taken."""
    levels: dict[str, pd.Index] = {}
    for k, given in enumerate(frame.index.names):
        name = str(given or UNNAMED_INDEX)
        if name not in levels or not _holds_dates(levels[name]):
            levels[name] = frame.index.get_level_values(k)
    return {name: level for name, level in levels.items() if name not in frame.columns}


def _holds_dates(level: pd.Index) -> bool:
    return level.inferred_type in ("datetime64", "datetime", "date", "period")


def _as_table(frame: pd.DataFrame, wanted_levels: list[str]) -> Table:
    """With these levels of the index as columns, where it has them."""
    levels = {name: level for name, level in _index_levels(frame).items() if name in wanted_levels}
    levels = {name: level for name, level in levels.items() if name != UNNAMED_INDEX or _holds_dates(level)}
    return Table("X", frame.reset_index(drop=True).assign(**levels), np.arange(len(frame)))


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
