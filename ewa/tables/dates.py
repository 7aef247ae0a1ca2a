"""Dates and times of day, and the features made from them. Clock times are taken as written, without their zone."""

import datetime
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ewa.tables.markers import is_missing_value
from ewa.tables.table import Column, Table, first_row

_DAY = 86_400
_YEAR = 365.2425
_ORIGIN = datetime.date(2000, 1, 1).toordinal()
_SPREADSHEET_ORIGIN = datetime.date(1899, 12, 30).toordinal()
_CALENDAR = ("trend", "year_sin", "year_cos", "week_sin", "week_cos")
PARTS = {"date": _CALENDAR, "time": ("day_sin", "day_cos"), "datetime": (*_CALENDAR, "day_sin", "day_cos")}

# Spelled here because strptime and calendar follow the machine's locale.
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, 4, None)}
_CLOCK = re.compile(
    r"(?:^|,? +|T)(\d\d?)(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?|\.(\d\d)\.(\d\d))"
    r"\s?([ap]m)? ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE,
)
_SERIAL_WITH_TIME = re.compile(r"([2-5]\d{4})[.,](\d+)")
_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/](\d\d)|([-/.])(\d\d?)\3(\d\d?))")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_NAMED = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:(\d\d?)(?:st|nd|rd|th|\.)?[- /]?)?([a-z]{3,9})\.?[- /]?(?:(\d\d?)(?:st|nd|rd|th)?,? )?(\d{4}|\d\d)"
)


@dataclass(frozen=True)
class Moments:
    days: np.ndarray  # since 1 January 2000; NaN without a date
    seconds: np.ndarray  # since midnight; NaN without a time
    stray: np.ndarray
    order: str | None  # None when no date is written with the year last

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


def _split_clock(cell: str, clock_first: bool) -> tuple[str, float]:
    """The date part of a cell, and its seconds since midnight. 10.03.04 alone is a time only if ``clock_first``."""
    if (match := _SERIAL_WITH_TIME.fullmatch(cell)) and not clock_first:
        return match[1], round(float(f"0.{match[2]}") * _DAY)
    match = _CLOCK.search(cell)
    if not match or (match[4] and match.start() == 0 and not clock_first):
        return cell, math.nan
    hour, minute = int(match[1]), int(match[2] or match[4])
    second = float((match[3] or match[5] or "0").replace(",", "."))
    if hour > (12 if match[6] else 24) or minute > 59 or second >= 61:
        return cell, math.nan
    if match[6]:
        hour = hour % 12 + 12 * (match[6].lower() == "pm")
    return cell[: match.start()], 3600 * hour + 60 * minute + second


@lru_cache(maxsize=4096)
def _day(text: str, order: str) -> float:
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day = match[1], int(match[2] or match[4]), int(match[5] or 1)
    elif match := _YEAR_LAST.fullmatch(text):
        year, month, day = match[4], int(match[3]), int(match[1])
        if order == "mdy":
            month, day = day, month
    elif (match := _NAMED.fullmatch(text.lower())) and (match[1] or match[3] or len(match[4]) == 4):
        year, month, day = match[4], _MONTHS.get(match[2], 0), int(match[1] or match[3] or 1)
    else:
        return math.nan
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    with suppress(ValueError):
        return datetime.date(century + int(year), month, day).toordinal() - _ORIGIN
    return math.nan


def _numbered_day(text: str) -> float:
    """A date written as 20240131, or as a spreadsheet's serial number between 1954 and 2064."""
    if re.fullmatch(r"(19|20)\d{6}", text):
        return _day(f"{text[:4]}-{text[4:6]}-{text[6:]}", "dmy")
    return int(text) + _SPREADSHEET_ORIGIN - _ORIGIN if re.fullmatch(r"[2-5]\d{4}", text) else math.nan


def is_clock(cell: str) -> bool:
    date, seconds = _split_clock(cell, clock_first=True)
    return not date and not math.isnan(seconds)


def is_date(cell: str, *, numbered: bool = False) -> bool:
    date = _split_clock(cell, clock_first=False)[0]
    days = (_day(date, "dmy"), _day(date, "mdy"), _numbered_day(date) if numbered else math.nan)
    return not all(map(math.isnan, days))


def read_moments(
    table: Table, column: Column, markers: tuple[str, ...], *, clock_only: bool, saved: str | None = None
) -> Moments:
    """A column as dates or times. ``saved`` is the order of day and month that it had in an earlier table."""
    key = ("moments", markers, clock_only)
    if key in column.readings:
        return column.readings[key]
    codes, cells = column.distinct()
    absent = np.array([is_missing_value(cell, markers) for cell in cells])
    pairs = [("", math.nan) if gap else _split_clock(cell, clock_only) for cell, gap in zip(cells, absent, strict=True)]
    dates = [date for date, _ in pairs]
    seconds = np.array([second for _, second in pairs])
    order = None if clock_only else _order(table, column, dates, codes, saved)
    day_of = {date: _numbered_day(date) if date.isdigit() else _day(date, order or "dmy") for date in set(dates)}
    days = np.array([day_of[date] for date in dates], dtype=np.float64)
    stray = ~absent & np.isnan(seconds if clock_only else days)
    moments = Moments(days[codes], seconds[codes], stray[codes], order)
    if saved in (None, order):
        column.readings[key] = moments
    return moments


def require_moments(table: Table, column: Column, moments: Moments, kind: str) -> None:
    if moments.stray.any():
        order = {"dmy": " with the day first", "mdy": " with the month first"}.get(moments.order or "", "")
        what = "time of day" if kind == "time" else f"date{order}"
        raise table.refusal(
            column,
            first_row(moments.stray),
            f"is not a {what}. Correct it, name it with --missing, or leave the column out with --drop.",
        )


def _order(table: Table, column: Column, dates: list[str], codes: np.ndarray, saved: str | None) -> str | None:
    year_last = [match for date in dict.fromkeys(dates) if (match := _YEAR_LAST.fullmatch(date))]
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
        first_row(codes == dates.index(doubtful)),
        "may have the day or the month first, and no date in the column settles it. Add --dates dmy or --dates mdy.",
    )
