"""What the times of the rows say: the usual step, each row's season, and which rows share a date.

A *date* is one value of the time, whatever its resolution. Calendar times are seconds since 1970.
"""

from typing import NamedTuple

import numpy as np

from ewa.model.history import History
from ewa.model.seasons import visible_harmonics
from ewa.tables import Schema
from ewa.tables.dates import PARTS, instants_of

SEASONS = 12  # months; the weekdays take the first seven places
NO_SEASON = -1
_DAY = 86_400.0
_WEEKLY_FROM = 6 * _DAY  # a step from which every row has the same weekday, and the month is its season instead
_LONG_GAP = 0.9  # the quantile of the gaps between a task's rows beyond which one is a hole in the data
_LEEWAY = 1.25  # times that gap, within which a forecast still counts as the next row's: months differ in length


class Clock(NamedTuple):
    """Until a task has had two dates, the step is 0, and every row counts as one step after its task's last."""

    has_time: bool = False
    is_calendar: bool = False  # or else the times are plain numbers
    has_zone: bool = False  # whether the wall clock may differ from the times, which are then in UTC
    feature: int = -1  # the one that is the time itself, if there is one
    step: float = 0.0  # the usual time between a task's dates
    next_row: float = 0.0  # the longest such time that is still usual

    @classmethod
    def of(cls, schema: Schema) -> "Clock":
        if not schema.time:
            return cls()
        time = schema.time[0]
        feature = schema.spans[time.name].start if time.name in schema.spans else -1
        return cls(True, schema.has_calendar, time.zone is not None, feature)

    def refitted(self, history: History) -> "Clock":
        gaps = history.elapsed[history.elapsed > 0]
        if not len(gaps):
            return self
        long_gap = float(np.quantile(gaps, _LONG_GAP, method="lower"))
        return self._replace(step=float(np.minimum(gaps, long_gap).mean()), next_row=_LEEWAY * long_gap)

    def wall_times(self, X: np.ndarray, times: np.ndarray) -> np.ndarray:
        """On the local clock, which a date's features keep."""
        return instants_of(X[:, self.feature]) if self.has_zone and self.feature >= 0 else times

    def is_of_the_time(self, columns: np.ndarray) -> np.ndarray:
        """Which of these features are made from the date, or are the time itself."""
        width = len(PARTS["date"]) if self.is_calendar else 1
        return (self.feature >= 0) & (self.feature <= columns) & (columns < self.feature + width)

    def position_among(self, columns: np.ndarray) -> int:
        """Of the feature that is the time; -1 if it is not among them, or the clock does not run yet."""
        return int(np.argmax(columns == self.feature)) if self.step and self.feature in columns else -1

    def harmonics(self, history: History) -> np.ndarray:
        """Those that these rows can show."""
        span = float(np.ptp(history.details["time"])) if self.is_calendar and len(history) else 0.0
        return visible_harmonics(self.step, span)

    def steps(self, elapsed: np.ndarray) -> np.ndarray:
        """Elapsed times in steps. One that is unknown counts as one step."""
        return np.where(np.isnan(elapsed), 1.0, np.abs(elapsed) / self.step) if self.step else np.ones(len(elapsed))

    def seasons(self, times: np.ndarray) -> np.ndarray:
        """Each time's weekday, or its month if the steps are long."""
        seasons = np.full(len(times), NO_SEASON)
        if self.is_calendar and self.step:
            dated = ~np.isnan(times)
            days = np.floor(times[dated] / _DAY).astype(np.int64)
            months = (days + 1).astype("M8[D]").astype("M8[M]").astype(np.int64)  # a time zone may be a day ahead
            seasons[dated] = days % 7 if self.step < _WEEKLY_FROM else months % SEASONS
        return seasons


class Dates(NamedTuple):
    """Of successive rows in time order. A row without a time is a date of its own."""

    firsts: np.ndarray  # the first row of each row's date
    ends: np.ndarray  # and the row after its last

    @classmethod
    def of(cls, times: np.ndarray) -> "Dates":
        edges = np.ones(len(times) + 1, bool)
        edges[1:-1] = times[1:] != times[:-1]
        places = np.flatnonzero(edges)
        dates = edges[:-1].cumsum()
        return cls(places[dates - 1], places[dates])
