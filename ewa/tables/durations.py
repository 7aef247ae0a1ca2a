"""Durations, as seconds."""

import datetime
import math
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ewa.tables.dates import is_clock
from ewa.tables.numbers import Numbers
from ewa.tables.table import Column, Table

# pandas would also take 5 for nanoseconds and 5 m for minutes, so it is given only what is clearly a duration.
_DURATION = re.compile(
    r"-?\d+ days?|(-?\d+ days?,? )?[-+]?\d+:[0-5]\d:[0-5]\d(\.\d+)?|-?P(?=T?\d)(\d+D)?(T(\d+H)?(\d+M)?([\d.]+S)?)?"
)
_WITHOUT_SECONDS = re.compile(r"-?\d+:[0-5]\d")


def parse_duration(cell: Any) -> float:
    """The seconds in a plain cell, or NaN.

    >>> parse_duration("25:00:00"), parse_duration("1 days 01:00:00"), parse_duration("PT1H"), parse_duration("5")
    (90000.0, 90000.0, 3600.0, nan)
    """
    if isinstance(cell, str | datetime.time):
        text = re.sub(r",(?=\d)", ".", str(cell))
        text += ":00" if _WITHOUT_SECONDS.fullmatch(text) else ""
        with suppress(ValueError, OverflowError):
            cell = pd.Timedelta(text) if _DURATION.fullmatch(text) else None
    return cell / datetime.timedelta(seconds=1) if isinstance(cell, datetime.timedelta) else math.nan


def holds_durations(column: Column, sample: list[Any]) -> bool:
    """Whether most of the sample reads as durations, and some cell of the column can be no time of day."""
    if 2 * sum(not math.isnan(parse_duration(cell)) for cell in sample) <= len(sample):
        return False
    candidates = (cell for cell in column.distinct[1] if isinstance(cell, datetime.timedelta) or not is_clock(cell))
    return any(not math.isnan(parse_duration(cell)) for cell in candidates)


def read_durations(table: Table, column: Column, markers: tuple[str, ...]) -> Numbers:
    codes, cells = column.values(markers)
    seconds = np.array([parse_duration(cell) for cell in cells])
    stray = np.isnan(seconds) & [cell != "" for cell in cells]
    if stray.any():
        raise table.refusal(column, stray[codes], "is not a duration like 25:00:00. Correct it, or use --missing.")
    doubtful = np.array([bool(_WITHOUT_SECONDS.fullmatch(str(cell))) for cell in cells], dtype=bool)
    if doubtful.any():
        place = table.place(column, doubtful[codes])
        table.warn(f"{place}: a duration with one colon is read as hours:minutes. If that is wrong, write h:mm:ss.")
    return Numbers(seconds[codes], stray[codes])
