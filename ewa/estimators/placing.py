"""Where new rows go: their order in time, and which learned rows they replace.

Where a task has so far had at most one row at any time, the task and the time are a row's *key*. Elsewhere rows are
events, and two alike are two. A regular panel with a stray doubled line still has keys, for its other rows.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ewa.model.history import NONE, Batch
from ewa.model.model import Model
from ewa.tables.matching import spelling

_PROOF_OF_KEYS = 20  # rows that followed another of their task at a new time. A stream of events may start with fewer
_MOST_DOUBLED = 0.02  # the share of a regular panel's rows that may repeat a key
_REGULAR = 0.9  # the lower quartile of the gaps over their median. It is 0.4 for events at random times
_SAME_VALUE = 1e-12  # relative: a number that went through a text file may have lost its last bits


class Placement(NamedTuple):
    """Arrays over the new rows."""

    replaced: np.ndarray  # the position in the history of the row that each replaces, or NONE
    is_unchanged: (
        np.ndarray
    )  # whether the model has the row already, has forgotten its time, or is to give it no weight


def time_order(rows: Batch, y: np.ndarray) -> np.ndarray:
    """An order that depends on the rows alone, and not on the one in which they came.

    Within a date, the rows without a y come first, and those without a time of their own come last, as they were given.
    The others go by task, and a task's events by a hash: sorting them by y would look like a drift.
    """
    times, is_dated = rows.details["time"], rows.details["is_dated"]
    if (np.diff(times) > 0).all():
        return np.arange(len(rows))
    codes, labels = pd.factorize(np.fromiter(rows.labels, object), use_na_sentinel=False)
    ranks = np.argsort(np.argsort([spelling(label) for label in labels], kind="stable"))[codes]
    keys = [ranks * is_dated, ~np.isnan(y) & is_dated, ~is_dated, times]
    order = np.lexsort(keys)
    if ((np.diff(times[order]) == 0) & (np.diff(ranks[order]) == 0)).any():
        order = np.lexsort([_hashes(rows.X, y, times, ranks) * is_dated, *keys])
    return order


def _hashes(*columns: np.ndarray) -> np.ndarray:
    """Of each row. Rows that are alike get a count too, so that they do not all come together."""
    cells = np.nan_to_num(np.column_stack(columns)).astype(np.float32) + np.float32(0)
    hashes = pd.util.hash_pandas_object(pd.DataFrame(cells), index=False)
    return pd.util.hash_array(hashes.to_numpy() + hashes.groupby(hashes).cumcount().to_numpy().astype(np.uint64))


def has_keys(model: Model) -> bool:
    return len(model.history) - len(model.history.codes) >= _PROOF_OF_KEYS and not _holds_events(model)


def _holds_events(model: Model, doubled: int = 0) -> bool:
    """With so many more rows that repeat a key."""
    history, doubled = model.history, doubled + model.doubled_keys
    if not doubled:
        return False
    if doubled > max(_MOST_DOUBLED * len(history), 1) or len(history) - len(history.codes) < _PROOF_OF_KEYS:
        return True
    quartile, median = np.quantile(history.elapsed[history.elapsed > 0], [0.25, 0.5])
    return bool(quartile < _REGULAR * median)


def place(model: Model, rows: Batch) -> Placement:
    history, times = model.history, rows.details["time"]
    placement = Placement(np.full(len(rows), NONE), np.zeros(len(rows), bool))
    is_keyed = rows.details["has_key"] & ~np.isnan(rows.y)
    if not (len(history) and is_keyed.any()):
        return placement
    codes = history.codes_of(rows.labels)
    asking = is_keyed & (history.time_since_last_row(codes, times) <= 0) if model.in_time_order else is_keyed
    if asking.any() and not _holds_events(model):
        _match_keys(model, rows, codes, is_keyed, placement)
    placement.is_unchanged[(rows.details["weight"] == 0) & (placement.replaced == NONE)] = True
    if model.rows_at.now > len(history):
        is_forgotten = (times <= history.details["time"].min()) & (times < history.latest_time)
        placement.is_unchanged[is_keyed & is_forgotten & (placement.replaced == NONE)] = True
    return placement


def _match_keys(model: Model, rows: Batch, codes: np.ndarray, is_keyed: np.ndarray, out: Placement) -> None:
    """A key that comes twice, among the new rows or the learned ones, replaces nothing."""
    history, details = model.history, model.history.details
    new = np.flatnonzero(is_keyed & (codes != NONE))
    old = np.flatnonzero(details["has_key"] & (details["time"] >= rows.details["time"][new].min(initial=np.inf)))
    arriving = pd.DataFrame({"task": codes[new], "time": rows.details["time"][new], "new": new})
    pairs = arriving.merge(pd.DataFrame({"task": history.tasks[old], "time": details["time"][old], "old": old}))
    new, old = pairs.new.to_numpy(), pairs.old.to_numpy()
    reaches_back = (details["time"][old] < details["time"].max()).any()
    if not (reaches_back or has_keys(model)):
        return
    known = np.column_stack(
        [np.where(history.missing[old], np.nan, history.X[old]), history.y[old], details["weight"][old]]
    )
    given = np.column_stack([rows.X[new], rows.y[new], rows.details["weight"][new]])
    is_same = np.isclose(known, given, rtol=_SAME_VALUE, atol=0.0, equal_nan=True).all(axis=1)
    same = pairs[is_same]
    out.is_unchanged[same.new[same.groupby("new").cumcount() == same.groupby("old").cumcount()]] = True
    if not _holds_events(model, int(arriving.duplicated(["task", "time"]).sum())):
        replaces = ~(is_same | pairs.duplicated(["task", "time"], keep=False).to_numpy())
        out.replaced[new[replaces]] = old[replaces]
