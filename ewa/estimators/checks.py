"""Checks of an estimator's input. All of a call's input is checked before anything is learned."""

import inspect
import warnings
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ewa.limits import LARGEST_VALUE
from ewa.model.scaling import Clipping
from ewa.tables.labels import lookalike_warnings
from samplers.toolkit import as_floats, unmasked

_NAMED_ROWS = 10  # in a warning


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


def checked_numbers(name: str, values: np.ndarray, names: Any = None, *, gaps: bool = False) -> np.ndarray:
    """A private, writable, contiguous copy, with every value finite; or NaN, if there may be `gaps`."""
    values = as_floats(values)
    fine = ~(np.abs(values) >= LARGEST_VALUE) if gaps else np.abs(values) < LARGEST_VALUE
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


def checked_target(y: Any, rows: int) -> np.ndarray:
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    target = with_gaps(y)
    if target.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"y must hold one value for each of X's {rows:,} rows, but has the shape {target.shape}")
    return target.ravel()


def checked_weights(sample_weight: Any, rows: int) -> np.ndarray:
    given = unmasked(sample_weight)
    weights = checked_numbers("sample_weight", np.atleast_1d(given))
    if weights.shape != (rows,) and given.ndim:
        raise ValueError(
            f"sample_weight must hold one value for each of X's {rows:,} rows, not the shape {weights.shape}"
        )
    if weights.min() < 0:
        raise ValueError(f"sample_weight is {weights.min():g} in row {weights.argmin()}, but cannot be negative")
    return np.broadcast_to(weights, rows)


def named_rows(rows: np.ndarray, name_of: Callable[[int], str]) -> str:
    """The first few, for a message."""
    more = f" and {len(rows) - _NAMED_ROWS:,} more" if len(rows) > _NAMED_ROWS else ""
    return ", ".join(map(name_of, rows[:_NAMED_ROWS].tolist())) + more


def warn_of_far_values(X: np.ndarray, names: list[str], seen: Clipping, reach: float) -> None:
    """Of values so far beyond the range seen that the forecast no longer follows them."""
    X = X[:, seen.columns]
    low = seen.low
    high = seen.high
    is_far = np.maximum(X - high, low - X) > reach * (high - low)
    if is_far.any():
        row, column = np.argwhere(is_far)[0]
        warn(
            f"X is {X[row, column]:g} in row {row}, column {names[seen.columns[column]]!r}, where the model has seen "
            f"{low[column]:g} to {high[column]:g}. The forecast does not follow it so far:"
            " check its unit"
        )


def warn_of_lookalike_tasks(labels: list[Hashable], known: Collection[Hashable]) -> None:
    """Of new labels that differ from others only in case, spacing or width."""
    new = [label for label in dict.fromkeys(labels) if isinstance(label, str) and label not in known]
    if new:
        for message in lookalike_warnings("task", [label for label in known if isinstance(label, str)] + new, new):
            warn(message)


def warn(message: str) -> None:
    """Warn at the line that called the estimator."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, stacklevel=level)
