"""Time zones. A column is read on the clock of one zone, so that an instant is the same however it is written."""

import datetime
import re
import zoneinfo
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

_OFFSET = re.compile(r"([-+])(\d\d):?(\d\d)?")
_SUMMER_TIME = 3600  # seconds
_CHANGES = 8  # the latest between summer and winter time, by which a zone is recognised


def written_offset(text: str | None) -> float:
    """The seconds ahead of UTC in `Z`, `GMT`, `+01` or `-05:30`; NaN for None."""
    if text is None:
        return np.nan
    match = _OFFSET.fullmatch(text)
    return 0.0 if match is None else int(match[1] + "1") * (3600.0 * int(match[2]) + 60 * int(match[3] or 0))


def zone_of(cells: list[Any], clock: np.ndarray, offsets: np.ndarray) -> str | None:
    """The zone that a first table's cells name, or one that has their summer time, or else their commonest offset.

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
    commonest = str(int(Counter(offsets.tolist()).most_common(1)[0][0]))
    if np.ptp(offsets) != _SUMMER_TIME:
        return commonest
    changes = np.flatnonzero(np.diff(offsets))[-_CHANGES:]
    pairs = [(instants[k], datetime.timedelta(seconds=offsets[k])) for k in (*changes, *(changes + 1))]

    def fits(name: str) -> bool:
        zone = zoneinfo.ZoneInfo(name)
        return all(datetime.datetime.fromtimestamp(instant, zone).utcoffset() == offset for instant, offset in pairs)

    return next(filter(fits, sorted(zoneinfo.available_timezones())), commonest)


def as_tzinfo(zone: str) -> datetime.tzinfo:
    is_offset = zone.lstrip("-").isdigit()
    return datetime.timezone(datetime.timedelta(seconds=int(zone))) if is_offset else zoneinfo.ZoneInfo(zone)


def offsets_in(zone: str, clock: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The zone's own offset at each time. `clock` is seconds since 1970 as written, with `offsets` where known."""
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
