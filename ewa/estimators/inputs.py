"""Checks of an estimator's input. All of a call's input is checked before anything is learned."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

_LARGEST = 1e150  # beyond it, squares overflow


def by_name(X: Any, names: np.ndarray | None) -> Any:
    """A DataFrame's columns in the order of `names`, if it has just those. Anything else is left to scikit-learn."""
    columns = getattr(X, "columns", None)
    if names is not None and columns is not None and len(columns) == len(names) and set(columns) == set(names):
        return X[list(names)]
    return X


def named_row(x: Any, names: np.ndarray | None) -> tuple[Any, np.ndarray | None]:
    """One row's values and, for a dict or a Series with text keys, their names: in the order of `names`, if given."""
    if not (isinstance(x, Mapping) or hasattr(x, "to_dict")):
        return x, None
    row = dict(x)
    if not all(isinstance(key, str) for key in row):
        return list(row.values()), None
    if names is not None and set(row) != set(names):
        odd = sorted(set(row) ^ set(names))
        raise ValueError(f"x must have the features that the model has learned from; it differs in {odd}")
    order = np.array(list(row), dtype=object) if names is None else names
    return [row[name] for name in order], order


def checked_numbers(name: str, values: np.ndarray, names: np.ndarray | None = None) -> np.ndarray:
    """A private, writable, contiguous copy, with every value finite."""
    values = np.array(values, dtype=np.float64, order="C")
    if not (fine := np.abs(values) < _LARGEST).all():
        row, *column = np.argwhere(~fine)[0]
        place = f"row {row}" + "".join(f", column {j if names is None else repr(names[j])}" for j in column)
        found = str(values[~fine][0]).replace("nan", "NaN")
        raise ValueError(f"{name} is {found} in {place}; values must be finite and below {_LARGEST:g}. Fill or drop it")
    return values


def as_label(task: Any) -> Hashable:
    task = task.item() if isinstance(task, np.generic) and not isinstance(task, np.datetime64) else task
    if not isinstance(task, Hashable):
        raise TypeError(f"a task's label must be text, a number or a tuple of them, not {task!r}")
    if task is not None and (task != task) is not False:
        raise ValueError(f"a task's label is missing ({task!r}); give each row a label")
    return task


def as_labels(tasks: Any, rows: int) -> list[Hashable]:
    """One label for each row. A single label serves all rows."""
    if tasks is None or np.isscalar(tasks):
        return [as_label(tasks)] * rows
    if getattr(tasks, "ndim", 1) == 2 and tasks.shape[1] == 1:
        tasks = np.asarray(tasks)[:, 0]
    labels = tasks.tolist() if getattr(getattr(tasks, "dtype", None), "kind", "M") != "M" else list(tasks)
    if len(labels) != rows:
        raise ValueError(f"tasks has {len(labels)} labels, but X has {rows} rows")
    try:
        known = {label: as_label(label) for label in set(labels)}
    except TypeError:
        raise TypeError("tasks must hold one label for each row: text, a number or a tuple of them") from None
    return [known[label] for label in labels]
