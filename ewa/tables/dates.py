"""Dates and times of day, and the features made from them."""

import datetime
import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from ewa.tables.table import Column, Table
from ewa.tables.zones import offsets_in, written_offset, zone_of

_DAY = 86_400  # seconds
_YEAR = 365.2425  # days
_ORIGIN = datetime.date(2000, 1, 1).toordinal()
_ORIGIN_SECONDS = 946_684_800  # since 1970
_SPREADSHEET_ORIGIN = datetime.date(1899, 12, 30).toordinal()
_CALENDAR = ("trend", "year_sin", "year_cos", "week_sin", "week_cos")
FIRST_ZONE = "first"  # stands for the zone that the column itself shows
PARTS = {"date": _CALENDAR, "time": ("day_sin", "day_cos"), "datetime": (*_CALENDAR, "day_sin", "day_cos")}

_CLOCK = re.compile(
    r"(?:^|,? +|T)(\d\d?)(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?|\.(\d\d)\.(\d\d))"
    r"\s?([ap]m)? ?(Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?$",
    re.IGNORECASE,
)
_SERIAL_WITH_TIME = re.compile(r"([2-5]\d{4})[.,](\d+)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_YEAR_FIRST_OR_NAMED = re.compile(
    r"\d{4}(?:[-/]\d\d|([-/.])\d\d?\1\d\d?|[ ./-]?[a-z]{3,9}\.?)|[\w ,./-]{0,20}[a-z]{3}[\w ,./-]{0,10}\d\d"
)
# A quarter, a month or an ISO week by its number, on either side of its year: 1998 Q1, 1998M01, W05 1998.
_PERIOD = re.compile(r"(?:(?P<year>\d{4})[ /-]?)?(?P<unit>[qmw])(?P<number>\d\d?)(?(year)|[ /-](?P<late_year>\d{4}))")
_DAYS_FROM_TO = re.compile(r"(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d")  # as pandas writes a week
# What strptime has no place for: a weekday, the ending of 1st, and the t of Sept.
_ORNAMENT = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?<=\d)(st|nd|rd|th)|(?<=sep)t(?!e)")
# Strict formats, because parsers that guess swap a day and a month that do not fit, and make up missing parts.
_YEAR_LAST_FORMATS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y")}
_OTHER_FORMATS = (
    *("%Y %m %d", "%Y %m"),
    *("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%b %Y"),
    *("%d %B %Y", "%d %B %y", "%B %d %Y", "%B %d %y", "%B %Y"),
    *("%Y %b", "%Y %B", "%Y %b %d", "%Y %B %d"),
)


@dataclass(frozen=True)
class Moments:
    days: np.ndarray  # since 1 January 2000; NaN without a date
    seconds: np.ndarray  # since midnight; NaN without a time
    order: str | None  # None when no date is written with the year last
    zone: str | None = None  # on whose clock those are. With None they are as written
    offsets: Any = 0.0  # the seconds by which that clock is ahead of UTC

    @property
    def instants(self) -> np.ndarray:
        """Seconds since 1970."""
        return self.days * _DAY + _ORIGIN_SECONDS + np.nan_to_num(self.seconds) - self.offsets

    def in_zone(self, zone: str | None) -> "Moments":
        """From dates as they were written, each with its own offset or NaN."""
        if zone is None:
            return replace(self, offsets=np.zeros(len(self.days)))
        own = offsets_in(zone, replace(self, offsets=0.0).instants, self.offsets)
        days, seconds = np.divmod(self.seconds + own - self.offsets, _DAY)
        moves = np.abs(own - self.offsets) > 0
        return Moments(
            self.days + np.where(moves, days, 0), np.where(moves, seconds, self.seconds), self.order, zone, own
        )

    def features(self, kind: str) -> list[np.ndarray]:
        """The columns that ``PARTS[kind]`` names."""
        if kind == "time":
            return _cycle(self.seconds / _DAY)
        if kind == "date":
            return [self.days / _YEAR, *_cycle(self.days / _YEAR), *_cycle(self.days % 7 / 7)]
        clock = np.where(np.isnan(self.days), np.nan, np.nan_to_num(self.seconds) / _DAY)
        years = (self.days + clock) / _YEAR
        return [years, *_cycle(years), *_cycle(self.days % 7 / 7), *_cycle(clock)]


def instants_of(trend: np.ndarray) -> np.ndarray:
    """Seconds since 1970, from a date's first feature."""
    return np.round(trend * _YEAR * _DAY, 3) + _ORIGIN_SECONDS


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


def _offset(cell: Any) -> float:
    """The seconds by which a cell's clock is ahead of UTC, or NaN if it does not say."""
    if isinstance(cell, datetime.datetime):
        offset = cell.utcoffset()
        return math.nan if offset is None else offset.total_seconds()
    match = _CLOCK.search(cell) if isinstance(cell, str) else None
    return written_offset(match[7] if match else None)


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
    if period := _PERIOD.fullmatch(date.lower()):
        return _first_day(int(period["year"] or period["late_year"]), period["unit"], int(period["number"]))
    if week := _DAYS_FROM_TO.fullmatch(date):
        date = week[1]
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


def _first_day(year: int, unit: str, number: int) -> float:
    """Of a quarter, a month or a week. A year that is not near ours marks a product's code."""
    with suppress(ValueError):
        if 1700 < year < 2200:
            month = 3 * number - 2 if unit == "q" else number
            first = datetime.date.fromisocalendar(year, number, 1) if unit == "w" else datetime.date(year, month, 1)
            return first.toordinal() - _ORIGIN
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
    table: Table,
    column: Column,
    markers: tuple[str, ...],
    *,
    clock_only: bool,
    saved: str | None = None,
    zone: str | None = FIRST_ZONE,
) -> Moments:
    """A column as dates or times. ``saved`` is the order of day and month that it had in an earlier table."""
    key = ("moments", markers, clock_only, zone)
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
    offsets = np.array([math.nan if clock_only else _offset(cell) for cell in cells], dtype=np.float64)
    if zone == FIRST_ZONE:
        zone = zone_of(cells, Moments(days, seconds, order).instants, offsets)
    found = Moments(days, seconds, order, None, offsets).in_zone(zone)
    moments = Moments(found.days[codes], found.seconds[codes], order, found.zone, found.offsets[codes])
    if saved in (None, order):
        column.readings[key] = column.readings["moments", markers, clock_only, found.zone] = moments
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
