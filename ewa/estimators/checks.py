"""Checks of an estimator's input. All of a call's input is checked before anything is learned."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ewa.limits import LARGEST_VALUE
from ewa.model.history import Batch
from ewa.model.model import Model
from ewa.model.scaling import Clipping
from ewa.tables import Schema
from samplers.toolkit import as_floats, unmasked

_NAMED_ROWS = 10  # in a warning
_LONGEST_PAUSE = 100  # steps without a row that need no remark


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


def warn_of_outliers(rows: np.ndarray, y: np.ndarray) -> None:
    if len(rows):
        named = ", ".join(f"{row} (y = {y[row]:g})" for row in rows[:_NAMED_ROWS])
        more = f" and {len(rows) - _NAMED_ROWS:,} more" if len(rows) > _NAMED_ROWS else ""
        warn(
            f"a y far from its forecast was set aside: row{'s' * (len(rows) > 1)} {named}{more}. A change that lasts "
            "is still followed. describe().set_aside lists all such rows"
        )


def warn_of_far_values(X: np.ndarray, names: list[str], seen: Clipping, reach: float) -> None:
    """Of values so far beyond the range seen that the forecast no longer follows them."""
    X, low, high = X[:, seen.columns], seen.low, seen.high
    is_far = np.maximum(X - high, low - X) > reach * (high - low)
    if is_far.any():
        row, column = np.argwhere(is_far)[0]
        warn(
            f"X is {X[row, column]:g} in row {row}, column {names[seen.columns[column]]!r}, where the model has seen "
            f"{low[column]:g} to {high[column]:g}. The forecast does not follow it so far:"
            " check its unit"
        )


def warn_of_a_leap(model: Model, rows: Batch, schema: Schema | None) -> None:
    """Of a time that lies further beyond the rows before it than they span, as a mistyped year does."""
    if schema is None or not model.clock.step:
        return
    first, latest = model.history.details["time"][0], model.history.latest_time
    times = np.append(latest, rows.details["time"][(rows.details["time"] > latest) & ~np.isnan(rows.y)])
    leaps = np.flatnonzero(np.diff(times) > np.maximum(times[:-1] - first, _LONGEST_PAUSE * model.clock.step))
    if len(leaps):
        before, after = schema.shown_times(times[leaps[0] : leaps[0] + 2]).astype(str)
        warn(f"the time leaps from {before} to {after}. If that is a typing error, train again without that row")


def warn(message: str) -> None:
    """Warn at the line that called the estimator."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def warn_of_replaced_rows(replaced: int, rows: int) -> None:
    if replaced:
        warn(
            f"rows replaced those that had the same task and time: {replaced:,} of {rows:,}. If such rows are "
            "separate events, give them finer times, or set time_column=None"
        )


def warn_of_doubled_keys(doubled: int, still_has_keys: bool) -> None:
    rest = "" if still_has_keys else " From now on all rows are events, and none replaces another."
    warn(f"{doubled:,} of the rows repeat a task and a time, and are learned as further events.{rest}")
