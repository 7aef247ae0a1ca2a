"""Checks of an estimator's input. All of a call's input is checked before anything is learned."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ewa.limits import LARGEST_VALUE, MAX_FEATURES
from samplers.toolkit import as_count, as_floats, is_missing, unmasked


def for_scikit_learn(X: Any, names: np.ndarray | None) -> Any:
    """X with NaN for whatever is missing, and a DataFrame's columns in the order of `names` if it has just those."""
    if isinstance(X, np.ma.MaskedArray | list | tuple):
        X = unmasked(X)
    if isinstance(X, np.ndarray):
        return np.where(pd.isna(X), np.nan, X) if X.dtype == object else X
    if isinstance(X, pd.DataFrame) and any(dtype == np.dtype(object) for dtype in X.dtypes):
        X = X.where(X.notna(), np.nan)
    columns = list(getattr(X, "columns", ()))
    if names is not None and columns != list(names) and len(columns) == len(names) and set(columns) == set(names):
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


def feature_places(present: list[str], names: Sequence[str]) -> np.ndarray:
    """Where the present features stand among `names`, which must hold each of them once and in order."""
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"names must be a list of all the features' names, as text, not {names!r}")
    as_count("the number of features", len(names), 1, MAX_FEATURES)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"names repeats {repeated[0]!r}. Name each feature once")
    places = {name: place for place, name in enumerate(names)}
    if absent := [name for name in present if name not in places]:
        raise ValueError(f"names must hold the present features too, but lacks {absent[0]!r}")
    for first, second in pairwise(present):
        if places[first] > places[second]:
            raise ValueError(f"names must keep the present features in their order: put {first!r} before {second!r}")
    return np.array([places[name] for name in present])


def checked_numbers(name: str, values: np.ndarray, names: np.ndarray | None = None) -> np.ndarray:
    """A private, writable, contiguous copy, with every value finite."""
    values = as_floats(values)
    fine = np.abs(values) < LARGEST_VALUE
    if not fine.all():
        row, *column = np.argwhere(~fine)[0]
        place = f"row {row}" + "".join(f", column {j if names is None else repr(names[j])}" for j in column)
        found = str(values[~fine][0]).replace("nan", "NaN")
        demand = f"values must be finite and below {LARGEST_VALUE:g}"
        raise ValueError(f"{name} is {found} in {place}; {demand}. Fill or drop it")
    return values


def with_gaps(values: Any) -> np.ndarray:
    """The values as an array in which whatever is missing still is. Among text, NumPy would spell NaN as "nan"."""
    array = unmasked(values)
    if array.dtype.kind in "SU" and not isinstance(values, np.ndarray):
        cells = np.array(values, dtype=object)
        if pd.isna(cells).any():
            return cells
    return array


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python or pandas value that it equals, so that a label is one however it arrives."""
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    if isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] not in ("Y", "M"):  # of no fixed length
        return pd.Timedelta(value)
    value = value.item() if isinstance(value, np.generic) else value
    return tuple(map(plain, value)) if type(value) is tuple else value


def format_1_task(label: Hashable) -> Hashable:
    """A task's label as format 1 holds it, where a NumPy duration is its count of nanoseconds."""
    if isinstance(label, pd.Timedelta) and label.unit == "ns":
        return label.value
    return tuple(map(format_1_task, label)) if type(label) is tuple else label


def plain_values(column: Any) -> list[Any]:
    """A column's values. `tolist` would turn NumPy's finest times into whole numbers."""
    if getattr(column, "ndim", 1) == 2 and column.shape[1] == 1:
        column = np.asanyarray(column)[:, 0]
    if not hasattr(column, "tolist"):
        return list(column)
    is_array = isinstance(column, np.ndarray)
    return list(column) if is_array and (column.dtype.kind in "mM" or np.ma.is_masked(column)) else column.tolist()


def as_label(task: Any) -> Hashable:
    """None stands for the one unnamed task. Any other mark of a missing value is refused."""
    label = np.nan if task is np.ma.masked else plain(task)
    if not isinstance(label, Hashable):
        raise TypeError(f"a task's label must be text, a number or a tuple of them, not {task!r}")
    if label is not None and is_missing(label):
        raise ValueError(f"a task's label is missing ({task!r}); give each row a label")
    return label


def as_labels(tasks: Any, rows: int) -> list[Hashable]:
    """One label for each row. A single label serves all rows."""
    if not pd.api.types.is_list_like(tasks):
        return [as_label(tasks)] * rows
    labels = plain_values(tasks)
    if len(labels) != rows:
        raise ValueError(f"tasks has {len(labels)} labels, but X has {rows} rows")
    if np.ma.is_masked(tasks):
        as_label(np.ma.masked)
    try:
        known = {label: as_label(label) for label in set(labels)}
    except TypeError:
        raise TypeError("tasks must hold one label for each row: text, a number or a tuple of them") from None
    return [known[label] for label in labels]
