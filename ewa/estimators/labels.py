"""The labels of tasks and classes. A label is one however it arrives: from NumPy, pandas or a file."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from samplers.toolkit import is_missing


def plain(value: Any) -> Any:
    """A NumPy or Arrow scalar as the Python or pandas value that it equals."""
    if isinstance(value, pa.Scalar):
        return value.as_py()
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    if isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] not in ("Y", "M"):  # of no fixed length
        return pd.Timedelta(value)
    value = value.item() if isinstance(value, np.generic) else value
    return tuple(map(plain, value)) if type(value) is tuple else value


def as_whole_numbers(label: Hashable) -> Hashable:
    """A label as NumPy's `tolist` gives it, where a duration in nanoseconds is their count."""
    if isinstance(label, pd.Timedelta) and label.unit == "ns":
        return label.value
    return tuple(map(as_whole_numbers, label)) if type(label) is tuple else label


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
