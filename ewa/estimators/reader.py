"""From whatever an estimator is given to checked features and task labels. Reading changes nothing."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import validate_data

from ewa.estimators import frames
from ewa.estimators.checks import checked_numbers, checked_target, for_scikit_learn, named_row, warn, with_gaps
from ewa.estimators.labels import as_label, as_labels, format_1_task
from ewa.model.model import Model
from ewa.tables import Dataset, Schema
from ewa.tables.matching import as_known
from ewa.tables.messages import listed
from samplers.toolkit import as_array


class Rows(NamedTuple):
    X: np.ndarray  # a private copy. With a schema, it is NaN where a value is missing
    labels: list[Hashable]
    names: Any = None  # of the features
    schema: Schema | None = None  # of rows that came as a table


class OneTask(NamedTuple):
    """A label that is meant for all rows, even if it is a tuple or a column's name."""

    label: Hashable


def is_named(x: Any) -> bool:
    return isinstance(x, Mapping) or hasattr(x, "to_dict")


@dataclass(frozen=True)
class Reader:
    estimator: Any
    model: Model | None  # None before the first row is learned
    schema: Schema | None
    format_1_labels: bool

    @property
    def names(self) -> np.ndarray | None:
        return getattr(self.estimator, "feature_names_in_", None)

    def known_schema(self) -> Schema | None:
        return self.schema or (None if self.names is None else Schema.of_numbers(self.names))

    def table(self, X: Any, tasks: Any, *, learning: bool, need_tasks: bool = True) -> Rows:
        X, tasks = self._split(X, tasks, need_tasks)
        rows = self._features(X, learning)
        if not need_tasks:
            return rows
        labels = self._labels(tasks, len(rows.X), from_a_table=isinstance(X, Dataset))
        if not (learning or isinstance(X, Dataset)):  # whose maker has its own words for it
            self._warn_of_unknown_tasks(labels)
        return rows._replace(labels=labels)

    def table_and_target(self, X: Any, y: Any, tasks: Any) -> tuple[Rows, np.ndarray]:
        X, tasks = self._split(X, tasks, need_tasks=True)
        rows = self._features(X, learning=True, y=y)
        if rows.schema is not None and self.schema is None and not isinstance(X, Dataset):
            in_a_column = self.estimator.task_column is not None
            roles = {"target": getattr(y, "name", None), "task": getattr(tasks, "name", None) if in_a_column else None}
            taken = rows.schema.spans  # a y that was computed from a column keeps that column's name
            named: Any = {role: name for role, name in roles.items() if isinstance(name, str) and name not in taken}
            rows = rows._replace(schema=replace(rows.schema, **named))
        labels = self._labels(tasks, len(rows.X), from_a_table=isinstance(X, Dataset))
        return rows._replace(labels=labels), checked_target(y, len(rows.X))

    def row(self, x: Any, task: Hashable, *, learning: bool) -> Rows:
        label = as_label(task)
        if not self._is_plain(x):
            one = pd.DataFrame([dict(x) if is_named(x) else x])
            X, tasks = self._split(one, None if label is None else OneTask(label), need_tasks=True)
            return self._features(X, learning)._replace(labels=self._labels(tasks, 1))
        values, names = named_row(x, self.names)
        X = checked_numbers("x", as_array("x", values, (getattr(self.estimator, "n_features_in_", None),))[None])
        if label is None and not learning and self.model is not None:
            self._warn_of_unknown_tasks([None])
        return Rows(X, self.own_tasks([label]), names)

    def own_tasks(self, labels: list[Hashable], *, from_a_table: bool = False) -> list[Hashable]:
        """The labels under which the model knows these tasks."""
        if self.model is None:
            return labels
        known = self.model.history.codes
        if self.format_1_labels:
            labels = [format_1_task(one) if one not in known and format_1_task(one) in known else one for one in labels]
        return as_known(labels, known) if from_a_table or self.estimator.task_column is not None else labels

    def _is_plain(self, x: Any) -> bool:
        """Whether one row is its features as they stand, and so needs no table."""
        if not is_named(x):
            return not isinstance(self.estimator.task_column, int | np.integer)
        row = dict(x)
        if self.estimator.task_column in row or not all(
            isinstance(v, Real | np.bool_) and v == v for v in row.values()
        ):
            return False
        return self.schema is None or (set(row) == set(self.schema.feature_names) and not self.schema.missing)

    def _split(self, X: Any, tasks: Any, need_tasks: bool) -> tuple[Any, Any]:
        """X without the task column, and the tasks. Those that are given count before the column's."""
        if isinstance(X, Dataset):
            return X, X.tasks if tasks is None else tasks
        name = self.estimator.task_column
        is_new = isinstance(tasks, str) and (self.model is None or tasks not in self.model.history.codes)
        if is_new and isinstance(X, pd.DataFrame) and len(X) > 1:
            warn(f"tasks={tasks!r} is one label for all rows. If it is a column's name, use task_column={tasks!r}")
        if name is None:
            return X, tasks
        X, column = frames.without_tasks(X, name)
        if tasks is None and column is None and need_tasks:
            if self.model is None:
                raise ValueError(f"X must be a DataFrame with the column {name!r}, which is the task_column")
            warn(f"X has no column {name!r}, which is the task_column, so all rows count as one unnamed task")
        return X, column if tasks is None else tasks

    def _labels(self, tasks: Any, rows: int, *, from_a_table: bool = False) -> list[Hashable]:
        labels = [tasks.label] * rows if isinstance(tasks, OneTask) else as_labels(tasks, rows)
        return self.own_tasks(labels, from_a_table=from_a_table)

    def _features(self, X: Any, learning: bool, **target: Any) -> Rows:
        if isinstance(X, Dataset) and X.schema is not None:
            self._check_schema(X.schema, learning)
            values, schema = X.X, X.schema
        elif isinstance(X, pd.DataFrame) and self._is_table(X):
            values, schema = frames.encoded(X, self.known_schema() or frames.first_schema(X), learning=learning)
        else:
            return self._numbers(X, **target)
        names = schema.feature_names
        return Rows(checked_numbers("X", values, names, gaps=True), [], names, schema)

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

    def _numbers(self, X: Any, **target: Any) -> Rows:
        """By scikit-learn's checks. At first they record the columns, and on a clone, since a later check may fail."""
        probe = self.estimator if self.model is not None else clone(self.estimator)
        X = for_scikit_learn(X, self.names)
        y = None if target.get("y") is None else with_gaps(target["y"])
        if y is not None and y.ndim and pd.isna(y).any():
            target["y"] = np.zeros(y.shape)  # only its shape is checked here
        checked = validate_data(probe, X, **target, reset=self.model is None, ensure_all_finite=False)
        names = getattr(probe, "feature_names_in_", None)
        return Rows(checked_numbers("X", checked[0] if target else checked, names), [], names)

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
