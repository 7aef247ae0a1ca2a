"""Time zones. A column is read on the clock of one zone, so that an instant is the same however it is written.

A *zone* is a name, such as Europe/Paris, or else what the first table's offsets show: the seconds ahead of UTC, then
each change to or from summer time as `instant:offset`, with spaces between them.
"""

import datetime
import re
import zoneinfo
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

_OFFSET = re.compile(r"([-+])(\d\d):?(\d\d)?")
_OFFSETS = re.compile(r"[-\d: ]+")
_SUMMER_TIME = 3600  # seconds
_MOST_CHANGES = 100  # the latest that are kept: fifty years


def written_offset(text: str | None) -> float:
    """The seconds ahead of UTC in `Z`, `GMT`, `+01` or `-05:30`; NaN for None."""
    if text is None:
        return np.nan
    match = _OFFSET.fullmatch(text)
    return 0.0 if match is None else int(match[1] + "1") * (3600.0 * int(match[2]) + 60 * int(match[3] or 0))


def zone_of(cells: list[Any], clock: np.ndarray, offsets: np.ndarray) -> str | None:
    """The zone that a first table's cells name, or their offsets with summer time, or else their commonest offset.

    None if they have no offsets. `clock` is their seconds since 1970, as written.
    """
    known = ~np.isnan(offsets + clock)
    if not known.any():
        return None
    zone = next((cell.tzinfo for cell in cells if isinstance(cell, datetime.datetime)), None)
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # as zoneinfo and pytz call it
        return name
    instants, first = np.unique((clock - offsets)[known], return_index=True)
    offsets = offsets[known][first]
    if np.ptp(offsets) != _SUMMER_TIME:
        return str(int(Counter(offsets.tolist()).most_common(1)[0][0]))
    changes = 1 + np.flatnonzero(np.diff(offsets))[-_MOST_CHANGES:]
    return " ".join([str(int(offsets[changes[0] - 1])), *(f"{int(instants[k])}:{int(offsets[k])}" for k in changes)])


def _changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The instants of a zone's changes, and its offsets before, between and after them."""
    numbers = np.array(zone.replace(":", " ").split(), float)
    return numbers[1::2], numbers[::2]


def has_unnamed_summer_time(zone: str | None) -> bool:
    return zone is not None and ":" in zone


def as_tzinfo(zone: str) -> datetime.tzinfo:
    """Times of a zone with no name are shown in its summer time, so that a midnight stays on its own day."""
    if _OFFSETS.fullmatch(zone):
        return datetime.timezone(datetime.timedelta(seconds=_changes(zone)[1].max()))
    return zoneinfo.ZoneInfo(zone)


def offsets_in(zone: str, clock: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The zone's own offset at each time. `clock` is seconds since 1970 as written, with `offsets` where known."""
    if _OFFSETS.fullmatch(zone):  # a cell with one of its offsets is on its clock, also beyond the known changes
        changes, own = _changes(zone)
        instants = clock - np.where(np.isnan(offsets), own[-1], offsets)
        return np.where(np.isin(offsets, own), offsets, own[changes.searchsorted(instants, "right")])
    written = pd.DatetimeIndex(np.nan_to_num(clock).astype("M8[s]"))
    as_local = written.tz_localize(as_tzinfo(zone), ambiguous=np.ones(len(clock), bool), nonexistent="shift_forward")
    as_instants = (written - np.nan_to_num(offsets).astype("m8[s]")).tz_localize("UTC").tz_convert(as_tzinfo(zone))
    local, converted = (
        (times.tz_localize(None) - times.tz_convert(None)).total_seconds() for times in (as_local, as_instants)
    )
    return np.where(np.isnan(offsets), local, converted)


def timestamps(times: np.ndarray, zone: str | None) -> pd.DatetimeIndex:
    """From seconds since 1970, with NaT for NaN."""
    found = pd.DatetimeIndex(np.round(times * 1e6).astype("M8[us]"))
    return found if zone is None else found.tz_localize("UTC").tz_convert(as_tzinfo(zone))
