"""From whatever an estimator is given to checked features, task labels and times. Reading changes nothing."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import validate_data

from ewa.estimators import frames
from ewa.estimators.checks import (
    checked_numbers,
    checked_target,
    checked_weights,
    for_scikit_learn,
    named_row,
    named_rows,
    warn,
    with_gaps,
)
from ewa.estimators.keys import key_columns
from ewa.estimators.labels import as_label, as_labels, as_whole_numbers
from ewa.model.history import Batch
from ewa.model.model import Model
from ewa.tables import Dataset, Schema
from ewa.tables.identity import UNKNOWN
from ewa.tables.matching import as_known
from ewa.tables.messages import listed
from ewa.tables.numbers import shortest_decimals
from ewa.tables.schema import as_task
from ewa.tables.times import placed_times
from samplers.toolkit import as_array


class InputRows(NamedTuple):
    X: np.ndarray  # a private copy. With a schema, it is NaN where a value is missing
    labels: list[Hashable]
    names: Any = None  # of the features
    schema: Schema | None = None  # of rows that came as a table
    times: np.ndarray | None = None  # if the model has a time; NaN where it is missing
    ids: np.ndarray | None = None  # the hashes of the schema's identifiers
    weights: np.ndarray | None = None
    columns: Any = None  # the input's own: their names, or their number if they have none
    file: Dataset | None = None  # if the rows were read from one
    has_key: bool = True  # False for rows that neither replace a row nor are ever replaced

    def as_batch(self, y: np.ndarray | None = None, latest_time: float = 0.0, identifiers: int = 0) -> Batch:
        """It shares X. If no row has a time, all are placed at the latest. A weight that was not given is NaN."""
        batch = Batch.undated(self.X, np.full(len(self.X), np.nan) if y is None else y, self.labels)
        batch.details["weight"] = np.nan if self.weights is None else self.weights
        batch.details["has_key"] = self.has_key
        if self.times is not None:
            batch.details["time"] = placed_times(self.times, latest_time)
            batch.details["is_dated"] = ~np.isnan(self.times)
        return replace(
            batch, ids=np.full((len(batch), identifiers), UNKNOWN, np.uint64) if self.ids is None else self.ids
        )

    def name_of(self, row: int) -> str:
        """For a message."""
        return f"row {row}" if self.file is None else f"{self.file.source}, line {self.file.lines[row]}"

    def names_of(self, rows: np.ndarray) -> str:
        plural = "s" * (len(rows) > 1)
        if self.file is None:
            return f"row{plural} {named_rows(rows, str)}"
        return f"{self.file.source}, line{plural} {named_rows(np.sort(self.file.lines[rows]), str)}"


class OneTask(NamedTuple):
    """A label that is meant for all rows, even if it is a tuple or a column's name."""

    label: Hashable


def is_named(x: Any) -> bool:
    return isinstance(x, Mapping) or hasattr(x, "to_dict")


@dataclass(frozen=True)
class Reader:
    estimator: Any
    model: Model | None = None  # None before the first row is learned
    schema: Schema | None = None
    names: np.ndarray | None = None  # of the features

    def known_schema(self) -> Schema | None:
        return self.schema or (None if self.names is None else Schema.of_numbers(self.names))

    def table(self, X: Any, tasks: Any, *, need_tasks: bool = True) -> InputRows:
        """Rows to predict."""
        X, tasks, _ = self._split(frames.as_pandas(X), tasks, need_tasks)
        rows = self._features(X, tasks, learning=False)
        if not need_tasks:
            return rows._replace(labels=[None] * len(rows.X))
        labels = self._labels(tasks, len(rows.X), from_a_table=isinstance(X, Dataset))
        if not isinstance(X, Dataset):  # whose maker has its own words for it
            self._warn_of_unknown_tasks(labels)
        return rows._replace(labels=labels)

    def table_and_target(self, given: Any, y: Any, tasks: Any) -> tuple[InputRows, np.ndarray]:
        """Rows to learn."""
        given = frames.as_pandas(given)
        X, tasks, task_names = self._split(given, tasks, need_tasks=True)
        rows = self._features(X, tasks, learning=True, task_names=task_names, y=y)
        if rows.schema is None and key_columns(self.estimator.key):
            raise ValueError(f"X must be a DataFrame with the columns of the key, {self.estimator.key!r}")
        if rows.schema is not None and self.schema is None and not isinstance(X, Dataset):
            target = getattr(y, "name", None)  # a y that was computed from a column keeps that column's name
            target = target if isinstance(target, str) and target not in rows.schema.spans else ""
            task = as_task(task_names) if all(isinstance(name, str) for name in task_names) else None  # type: ignore[arg-type]
            rows = rows._replace(schema=replace(rows.schema, target=target, task=task))
        labels = self._labels(tasks, len(rows.X), from_a_table=isinstance(X, Dataset))
        columns = _columns_of(given, rows, len(task_names))
        if rows.schema is not None and isinstance(X, pd.DataFrame) and rows.schema.weight in X.columns:
            rows = rows._replace(weights=checked_weights(X[rows.schema.weight], len(X)))
        targets = checked_target(y, len(rows.X))
        if rows.schema is not None and targets.dtype == np.float32:
            targets = shortest_decimals(targets)
        return rows._replace(labels=labels, columns=columns), targets

    def rows_to_find(self, given: Any, tasks: Any) -> InputRows:
        """Rows that were learned, of which a table need have only some columns."""
        X, tasks, _ = self._split(frames.as_pandas(given), tasks, need_tasks=False)
        schema = self.known_schema()
        if not (isinstance(X, pd.DataFrame) and schema is not None and all(isinstance(name, str) for name in X)):
            rows = self._features(X, tasks, learning=False)
        elif len(X):
            values, _, times, ids = frames.encoded_as_given(X, schema)
            rows = InputRows(values, [], times=times, ids=ids)
        else:
            raise ValueError("X has no rows")
        return rows._replace(labels=self._labels(tasks, len(rows.X), from_a_table=isinstance(X, Dataset)))

    def row(self, x: Any, task: Hashable, *, learning: bool) -> InputRows:
        label = as_label(task)
        if not self._is_plain(x, learning):
            one = pd.DataFrame([dict(x) if is_named(x) else x])
            tasks = None if label is None else OneTask(label)
            if learning:
                return self.table_and_target(one, np.zeros(1), tasks)[0]
            X, tasks, _ = self._split(one, tasks, need_tasks=True)
            return self._features(X, tasks, learning=False)._replace(labels=self._labels(tasks, 1))
        values, names = named_row(x, self.names)
        width = None if self.model is None else self.model.history.X.shape[1]
        X = checked_numbers("x", as_array("x", values, (width,))[None])
        if label is None and not learning and self.model is not None:
            self._warn_of_unknown_tasks([None])
        columns = X.shape[1] if names is None else names
        return InputRows(X, self.own_tasks([label]), names, times=self._times_in(X), columns=columns)

    def own_tasks(self, labels: list[Hashable], *, from_a_table: bool = False) -> list[Hashable]:
        """The labels under which the model knows these tasks."""
        if self.model is None:
            return labels
        known = self.model.history.codes
        if numbered := {one: as_whole_numbers(one) for one in set(labels) if one not in known}:
            labels = [numbered[one] if one in numbered and numbered[one] in known else one for one in labels]
        return as_known(labels, known) if from_a_table or self.estimator.task_column is not None else labels

    def _is_plain(self, x: Any, learning: bool) -> bool:
        """Whether one row is its features as they stand, and so needs no table."""
        task_column = self.estimator.task_column
        task_columns = task_column if isinstance(task_column, list | tuple) else [task_column]
        if key_columns(self.estimator.key) or (self.schema is not None and self.schema.identifiers and is_named(x)):
            return self.model is not None and not is_named(x) and not learning
        if not is_named(x):
            return not any(isinstance(one, int | np.integer) for one in task_columns)
        row = dict(x)
        if any(one in row for one in task_columns) or not all(
            isinstance(value, Real | np.bool_) and value == value for value in row.values()
        ):
            return False
        if self.schema is None:
            return self.model is not None or self.estimator.time_column in ("auto", None)
        return set(row) == set(self.schema.feature_names) and self.schema.keeps_numbers

    def _split(self, X: Any, tasks: Any, need_tasks: bool) -> tuple[Any, Any, tuple[Hashable, ...]]:
        """X without the task columns, the tasks, and those columns' names. Given tasks count before the columns'."""
        if isinstance(X, Dataset):
            return X, X.tasks if tasks is None else tasks, ()
        name = self.estimator.task_column
        is_new = isinstance(tasks, str) and (self.model is None or tasks not in self.model.history.codes)
        if is_new and isinstance(X, pd.DataFrame) and len(X) > 1:
            warn(f"tasks={tasks!r} is one label for all rows. If it is a column's name, use task_column={tasks!r}")
        if name is None:
            return X, tasks, ()
        X, column, names = frames.without_tasks(X, name)
        if tasks is None and column is None and need_tasks:
            if self.model is None:
                raise ValueError(f"X must be a DataFrame with the column {name!r}, which is the task_column")
            warn(f"X has no column {name!r}, which is the task_column, so all rows count as one unnamed task")
        return X, column if tasks is None else tasks, names

    def _labels(self, tasks: Any, rows: int, *, from_a_table: bool = False) -> list[Hashable]:
        labels = [tasks.label] * rows if isinstance(tasks, OneTask) else as_labels(tasks, rows)
        return self.own_tasks(labels, from_a_table=from_a_table)

    def _features(self, X: Any, tasks: Any, learning: bool, task_names: tuple = (), **target: Any) -> InputRows:
        """The rows without their labels."""
        if isinstance(X, Dataset) and X.schema is not None:
            self._check_schema(X.schema, learning)
            rows = InputRows(X.X, [], None, X.schema, X.times, X.ids, X.weights, file=X if X.source else None)
        elif isinstance(X, pd.DataFrame) and self._is_table(X):
            key = [name for name in key_columns(self.estimator.key) if name not in task_names]
            known = self.known_schema() or frames.first_schema(
                X, self.estimator.time_column, key, self._labels(tasks, len(X))
            )
            values, schema, times, ids = frames.encoded(X, known, learning=learning)
            rows = InputRows(values, [], None, schema, times, ids)
        else:
            return self._numbers(X, **target)
        assert rows.schema is not None
        names = rows.schema.feature_names
        return rows._replace(X=checked_numbers("X", rows.X, names, gaps=True), names=names)

    def _is_table(self, frame: pd.DataFrame) -> bool:
        """Columns of numbers without names are an array, and so is any frame for a model that knows no names."""
        if self.model is not None and self.names is None:
            return False
        return bool(frame.shape[1]) and (frames.has_names(frame) or not frames.holds_numbers(frame))

    def _check_schema(self, given: Schema, learning: bool) -> None:
        """A dataset's columns must be the model's. Those that it is to learn may have further levels."""
        if self.model is None:
            return
        own = self.known_schema() or Schema.of_numbers(given.feature_names[: self.model.history.X.shape[1]])
        if learning and len(given.features) == len(own.features):
            pairs = zip(given.features, own.features, strict=True)
            given = replace(
                given, features=tuple(replace(new, levels=new.levels[: len(old.levels)]) for new, old in pairs)
            )
        if given.feature_names != own.feature_names or len(own.feature_names) != self.model.history.X.shape[1]:
            raise ValueError("the dataset was not encoded by the model's schema_")

    def _numbers(self, X: Any, **target: Any) -> InputRows:
        """An array of the features themselves, by scikit-learn's checks."""
        if self.model is None and self.estimator.time_column not in ("auto", None):
            raise ValueError(f"X must be a DataFrame with the column {self.estimator.time_column!r}, the time_column")
        if self._is_as_before(X, target):
            values = checked_numbers("X", X, None)
            return InputRows(values, [], None, times=self._times_in(values))
        X = for_scikit_learn(X, self.names)
        probe = self._probe()
        y = None if target.get("y") is None else with_gaps(target["y"])
        if y is not None and y.ndim and pd.isna(y).any():
            target["y"] = np.zeros(y.shape)  # only its shape is checked here
        checked = validate_data(probe, X, **target, reset=self.model is None, ensure_all_finite=False)
        names = getattr(probe, "feature_names_in_", None)
        values = checked_numbers("X", checked[0] if target else checked, names)
        return InputRows(values, [], names, times=self._times_in(values))

    def _is_as_before(self, X: Any, target: dict[str, Any]) -> bool:
        """Whether scikit-learn's checks, which take a third of a one-row update, could only pass and change nothing."""
        if self.model is None or self.names is not None or type(X) is not np.ndarray or X.dtype != np.float64:
            return False
        if X.shape[1:] != self.model.history.X.shape[1:] or not len(X):
            return False
        if "y" not in target:
            return True
        y = target["y"]
        return type(y) is np.ndarray and y.shape == (len(X),) and y.dtype.kind in "biuf" and not np.isinf(y).any()

    def _probe(self) -> Any:
        """An estimator whose input is the features. At first the checks write on it, though a later one may fail."""
        if self.model is not None and self.schema is None and self.estimator.task_column is None:
            return self.estimator
        probe = clone(self.estimator)
        if self.model is not None:
            probe.n_features_in_ = self.model.history.X.shape[1]
        if self.names is not None:
            probe.feature_names_in_ = self.names
        return probe

    def _times_in(self, X: np.ndarray) -> np.ndarray | None:
        return None if self.schema is None else self.schema.times_in(X)

    def _warn_of_unknown_tasks(self, labels: list[Hashable]) -> None:
        assert self.model is not None
        unknown = [label for label in dict.fromkeys(labels) if label not in self.model.history.codes]
        if unknown == [None] and self.estimator.task_column is None:
            warn(
                "the model has named tasks but was given none, so each row gets what all tasks have in common. Pass "
                "tasks=, or set task_column=, which also reaches scikit-learn's scorers"
            )
        elif unknown and unknown != [None]:
            names = listed([str(label) for label in unknown])
            warn(f"the model has not seen the task {names}; such rows get what all tasks have in common")


def _columns_of(given: Any, rows: InputRows, task_columns: int) -> Any:
    if isinstance(given, Dataset) and given.schema is not None:
        return given.schema.input_columns
    if isinstance(given, pd.DataFrame):
        return list(given.columns) if all(isinstance(name, str) for name in given.columns) else given.shape[1]
    return rows.X.shape[1] + task_columns
