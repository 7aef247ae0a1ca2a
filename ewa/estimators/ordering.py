"""The order in which rows are learned, and the refusal of a time that is far from all others."""

import numpy as np
import pandas as pd

from ewa.estimators.known_rows import feature_hashes
from ewa.estimators.placing import RowName
from ewa.model.history import Batch, History
from ewa.tables import Schema
from ewa.tables.matching import spelling

_FEWEST_DATES = 10  # that show how far apart dates lie
_STRAY_DATES = 0.02  # the share of a first table's dates, at either end, that may be mistyped
_LONGER = 10.0  # times the longest gap so far, from which a gap may be a leap
_LONGEST_PAUSE = 100  # usual gaps. A leap is longer than this and than all the dates span, or else nearly a year
_NEARLY_A_YEAR = 300 * 86_400.0  # seconds


def time_order(rows: Batch, y: np.ndarray, schema: Schema | None) -> np.ndarray:
    """An order that depends on the rows alone, and not on the one in which they came.

    Within a date, the rows without a y come first, and those without a time of their own come last, as they were given.
    The others go by task, and a task's events by a hash: sorting them by y would look like a drift.
    """
    times = rows.details["time"]
    is_dated = rows.details["is_dated"]
    if schema is None or not schema.time or (np.diff(times) > 0).all():
        return np.arange(len(rows))
    codes, labels = pd.factorize(np.fromiter(rows.labels, object), use_na_sentinel=False)
    ranks = np.argsort(np.argsort([spelling(label) for label in labels], kind="stable"))[codes]
    keys = [ranks * is_dated, ~np.isnan(y) & is_dated, ~is_dated, times]
    order = np.lexsort(keys)
    if ((np.diff(times[order]) == 0) & (np.diff(ranks[order]) == 0)).any():
        values = np.column_stack([rows.X, y, times, ranks + 1])
        hashes = pd.Series(feature_hashes(values, [*schema.feature_names, "(y)", "(time)", "(task)"]))
        counts = hashes.groupby(hashes).cumcount().to_numpy(np.uint64)  # so that rows alike do not all come together
        order = np.lexsort([pd.util.hash_array(hashes.to_numpy() + counts) * is_dated, *keys])
    return order


def check_for_a_leap(history: History, times: np.ndarray, schema: Schema, name_of: RowName) -> None:
    """Refuse a time that is far from all others, as a mistyped year is. Rows that are not learned have NaN."""
    new = np.unique(times[~np.isnan(times)])
    usual = pd.unique(history.details["time"][history.details["is_dated"]])
    if len(usual) < _FEWEST_DATES:
        usual = np.union1d(usual, new)
        strays = max(int(_STRAY_DATES * len(usual)), 1)
        usual = usual[strays:-strays]
    if len(usual) < _FEWEST_DATES - 2:
        return
    usual = np.sort(usual)
    gaps = np.diff(usual)
    long_pause = max(usual[-1] - usual[0], _LONGEST_PAUSE * np.median(gaps))
    leap = max(_LONGER * gaps.max(), min(long_pause, _NEARLY_A_YEAR) if schema.has_calendar else long_pause)
    for outwards in (np.append(usual[-1], new[new > usual[-1]]), np.append(usual[0], new[new < usual[0]][::-1])):
        if (is_leap := np.abs(np.diff(outwards)) > leap).any():
            near, far = outwards[is_leap.argmax() :][:2]
            shown = schema.shown_times(np.array([far, near])).astype(str)
            raise ValueError(
                f"{name_of(int(np.argmax(times == far)))} has the time {shown[0]}, which is far from the nearest, "
                f"{shown[1]}. Nothing was changed. Correct it; or if it is right, give allow_gap=True or --allow-gap"
            )
