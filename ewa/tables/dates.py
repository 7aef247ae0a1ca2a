"""Dates and times of day, and the features made from them. Clock times are taken as written, without their zone."""

import datetime
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from ewa.tables.table import Column, Table

_DAY = 86_400  # seconds
_YEAR = 365.2425  # days
_ORIGIN = datetime.date(2000, 1, 1).toordinal()
_SPREADSHEET_ORIGIN = datetime.date(1899, 12, 30).toordinal()
_CALENDAR = ("trend", "year_sin", "year_cos", "week_sin", "week_cos")
PARTS = {"date": _CALENDAR, "time": ("day_sin", "day_cos"), "datetime": (*_CALENDAR, "day_sin", "day_cos")}

_CLOCK = re.compile(
    r"(?:^|,? +|T)(\d\d?)(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?|\.(\d\d)\.(\d\d))"
    r"\s?([ap]m)? ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE,
)
_SERIAL_WITH_TIME = re.compile(r"([2-5]\d{4})[.,](\d+)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_YEAR_FIRST_OR_NAMED = re.compile(r"\d{4}(?:[-/]\d\d|([-/.])\d\d?\1\d\d?)|[\w ,./-]{0,20}[a-z]{3}[\w ,./-]{0,10}\d\d")
# What strptime has no place for: a weekday, the ending of 1st, and the t of Sept.
_ORNAMENT = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?<=\d)(st|nd|rd|th)|(?<=sep)t(?!e)")
# Strict formats, because parsers that guess swap a day and a month that do not fit, and make up missing parts.
_YEAR_LAST_FORMATS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y")}
_OTHER_FORMATS = (
    *("%Y %m %d", "%Y %m"),
    *("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%b %Y"),
    *("%d %B %Y", "%d %B %y", "%B %d %Y", "%B %d %y", "%B %Y"),
)


@dataclass(frozen=True)
class Moments:
    days: np.ndarray  # since 1 January 2000; NaN without a date
    seconds: np.ndarray  # since midnight; NaN without a time
    order: str | None  # None when no date is written with the year last

    @property
    def timestamps(self) -> np.ndarray:
        seconds = self.days * _DAY + np.nan_to_num(self.seconds)
        return np.datetime64("2000-01-01T00:00:00") + seconds.astype("timedelta64[s]")

    def features(self, kind: str) -> list[np.ndarray]:
        """The columns that ``PARTS[kind]`` names."""
        if kind == "time":
            return _cycle(self.seconds / _DAY)
        if kind == "date":
            return [self.days / _YEAR, *_cycle(self.days / _YEAR), *_cycle(self.days % 7 / 7)]
        clock = np.where(np.isnan(self.days), np.nan, np.nan_to_num(self.seconds) / _DAY)
        years = (self.days + clock) / _YEAR
        return [years, *_cycle(years), *_cycle(self.days % 7 / 7), *_cycle(clock)]


def _cycle(turns: np.ndarray) -> list[np.ndarray]:
    angle = 2 * np.pi * (turns % 1)
    # Rounding keeps sin(pi) from becoming a tiny signal that scaling would blow up.
    return [np.round(np.sin(angle), 12) + 0.0, np.round(np.cos(angle), 12) + 0.0]


def _split(cell: Any, clock_first: bool) -> tuple[str | int, float]:
    """A cell's date, as text or as a count of days since the origin, and its seconds since midnight."""
    if isinstance(cell, str):
        return _split_text(cell, clock_first)
    if isinstance(cell, pd.Period):
        cell = cell.start_time
    if isinstance(cell, datetime.timedelta):  # a spreadsheet may hold a time of day as the time since midnight
        cell = (datetime.datetime.min + cell % datetime.timedelta(days=1)).time()
    seconds = math.nan
    if isinstance(cell, datetime.datetime | datetime.time):
        nanoseconds = 10**9 * cell.second + 1000 * cell.microsecond + getattr(cell, "nanosecond", 0)
        seconds = 3600 * cell.hour + 60 * cell.minute + nanoseconds / 10**9
    if isinstance(cell, datetime.date):
        return cell.toordinal() - _ORIGIN, seconds
    if isinstance(cell, datetime.time):
        return "", seconds
    # A number may be a date too, told by its digits: 20240131, or 45352.25.
    return _split_text(str(cell).removesuffix(".0"), clock_first)


def _split_text(cell: str, clock_first: bool) -> tuple[str, float]:
    """10.03.04 alone is a time only if ``clock_first``."""
    if (match := _SERIAL_WITH_TIME.fullmatch(cell)) and not clock_first:
        return match[1], round(float(f"0.{match[2]}") * _DAY)
    match = _CLOCK.search(cell)
    if not match or (match[4] and match.start() == 0 and not clock_first):
        return cell, math.nan
    hour = int(match[1])
    minute = int(match[2] or match[4])
    second = float((match[3] or match[5] or "0").replace(",", "."))
    if hour > (12 if match[6] else 24) or minute > 59 or second >= 61:
        return cell, math.nan
    if match[6]:
        hour = hour % 12 + 12 * (match[6].lower() == "pm")
    return cell[: match.start()], 3600 * hour + 60 * minute + second


@lru_cache(maxsize=2**16)
def _day(date: str | int, order: str) -> float:
    """Days since the origin, or NaN. Bare digits are 20240131, or a spreadsheet's serial number (1954 to 2064)."""
    if isinstance(date, int):
        return date
    if re.fullmatch(r"[2-5]\d{4}", date):
        return int(date) + _SPREADSHEET_ORIGIN - _ORIGIN
    formats: tuple[str, ...] = ()
    if re.fullmatch(r"(19|20)\d{6}", date):
        formats = ("%Y%m%d",)
    elif _YEAR_LAST.fullmatch(date):
        formats = _YEAR_LAST_FORMATS[order]
    elif _YEAR_FIRST_OR_NAMED.fullmatch(date.lower()):
        formats = _OTHER_FORMATS
    parts = re.findall(r"\d+|[^\W\d]+", _ORNAMENT.sub("", date.lower()))
    for candidate in formats:
        with suppress(ValueError):
            return datetime.datetime.strptime(" ".join(parts), candidate).toordinal() - _ORIGIN
    return math.nan


def is_clock(cell: Any) -> bool:
    date, seconds = _split(cell, clock_first=True)
    return date == "" and seconds <= _DAY


def is_date(cell: Any, *, numbered: bool = False) -> bool:
    """Whether a plain cell is a date. Bare digits count only if ``numbered``."""
    date, _ = _split(cell, clock_first=False)
    if isinstance(date, str) and date.isdigit() and not numbered:
        return False
    return any(not math.isnan(_day(date, order)) for order in _YEAR_LAST_FORMATS)


def read_moments(
    table: Table, column: Column, markers: tuple[str, ...], *, clock_only: bool, saved: str | None = None
) -> Moments:
    """A column as dates or times. ``saved`` is the order of day and month that it had in an earlier table."""
    key = ("moments", markers, clock_only)
    if key in column.readings:
        return column.readings[key]
    codes, cells = column.values(markers)
    pairs = [_split(cell, clock_only) for cell in cells]
    dates = [date for date, _ in pairs]
    seconds = np.array([second for _, second in pairs])
    order = None if clock_only else _order(table, column, dates, saved)
    days = np.array([_day(date, order or "dmy") for date in dates], dtype=np.float64)
    stray = np.isnan(seconds if clock_only else days) & [cell != "" for cell in cells]
    if stray.any():
        orders = {None: "date", "dmy": "date with the day first", "mdy": "date with the month first"}
        what = "time of day" if clock_only else orders[order]
        advice = "Correct it, name it with --missing, or leave the column out with `run --drop`."
        raise table.refusal(column, stray[codes], f"is not a {what}. {advice}")
    moments = Moments(days[codes], seconds[codes], order)
    if saved in (None, order):
        column.readings[key] = moments
    return moments


def _order(table: Table, column: Column, dates: list[str | int], saved: str | None) -> str | None:
    year_last = [match for date in dict.fromkeys(dates) if (match := _YEAR_LAST.fullmatch(str(date)))]
    if not year_last:
        return None
    if table.options.dates:
        return table.options.dates
    day_first = sum(int(match[1]) > 12 for match in year_last)
    month_first = sum(int(match[3]) > 12 for match in year_last)
    if day_first or month_first:
        return "dmy" if day_first >= month_first else "mdy"
    if saved:
        return saved
    if all(match[2] == "." for match in year_last):
        return "dmy"
    doubtful = next((match[0] for match in year_last if int(match[1]) != int(match[3])), None)
    if doubtful is None:
        return None
    raise table.refusal(
        column,
        column.distinct[0] == dates.index(doubtful),
        "may have the day or the month first, and no date in the column settles it. Add --dates dmy or --dates mdy.",
    )
