"""Labels of tasks and classes that JSON has no type for. Each is written as {"$tag": its parts}."""

import datetime
import decimal
import fractions
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class LabelType(NamedTuple):
    kind: type
    parts: Callable[[Any], Any]
    rebuilt: Callable[[Any], Any]


def _timestamp_parts(moment: pd.Timestamp) -> list[Any]:
    """The time in UTC, and the zone if it has a name. Labels compare by the moment, so other zones become UTC."""
    zone = None if moment.tz is None else getattr(moment.tz, "key", "UTC")
    return [str(moment.asm8), zone]


def _timestamp(parts: list[Any]) -> pd.Timestamp:
    moment = pd.Timestamp(np.datetime64(parts[0]))
    zone = parts[1]
    return moment if zone is None else moment.tz_localize("UTC").tz_convert(zone)


def _fraction(text: str) -> fractions.Fraction:
    """From whole numbers alone, since `Fraction` would work out every digit of 1e999999999."""
    numerator, _, denominator = text.partition("/")
    return fractions.Fraction(int(numerator), int(denominator or 1))


def _numpy_duration_parts(duration: np.timedelta64) -> list[Any]:
    return [int(duration.astype(np.int64)), np.datetime_data(duration.dtype)[0]]


# A subclass stands before its parent, since the first type that fits is used.
LABEL_TYPES = {
    "$tuple": LabelType(tuple, list, tuple),
    "$frozenset": LabelType(frozenset, list, frozenset),
    "$bytes": LabelType(bytes, bytes.hex, bytes.fromhex),
    "$complex": LabelType(complex, str, complex),
    "$decimal": LabelType(decimal.Decimal, str, decimal.Decimal),
    "$fraction": LabelType(fractions.Fraction, str, _fraction),
    "$uuid": LabelType(uuid.UUID, str, uuid.UUID),
    "$timestamp": LabelType(pd.Timestamp, _timestamp_parts, _timestamp),
    "$nat": LabelType(type(pd.NaT), lambda _: None, lambda _: pd.NaT),
    "$datetime": LabelType(datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "$date": LabelType(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "$time": LabelType(datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "$datetime64": LabelType(np.datetime64, str, np.datetime64),
    "$timedelta64": LabelType(np.timedelta64, _numpy_duration_parts, lambda parts: np.timedelta64(*parts)),
    "$duration": LabelType(
        datetime.timedelta,
        lambda duration: _numpy_duration_parts(pd.Timedelta(duration).asm8),
        lambda parts: pd.Timedelta(np.timedelta64(*parts)),
    ),
    "$period": LabelType(
        pd.Period,
        lambda period: [period.ordinal, period.freqstr],
        lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
    ),
    "$interval": LabelType(
        pd.Interval,
        lambda interval: [interval.left, interval.right, interval.closed],
        lambda parts: pd.Interval(*parts),
    ),
}
