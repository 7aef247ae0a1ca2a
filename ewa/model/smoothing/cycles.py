"""The calendar's cycles as *slots*, such as the 168 hours of a week. A smoother keeps a value for each slot.

A row has a coarse slot, such as its hour of the day, and a fine one, such as its hour of the week. The coarse one comes
round more often, and so is learned sooner.
"""

from typing import NamedTuple

import numpy as np

_DAY = 86_400.0  # seconds
_YEAR = 365.2425 * _DAY
_MOST_SLOTS_A_DAY = 96  # quarter hours. Finer rows share a slot
MOST_SLOTS = 7 * _MOST_SLOTS_A_DAY
# The steps under which rows count as within a day, daily, weekly and monthly. Quarters count as months.
_WITHIN_A_DAY = 0.75 * _DAY
_DAILY = 6 * _DAY
_WEEKLY = 20 * _DAY
_MONTHLY = 200 * _DAY
_MOST_SLOTS_A_ROW = 2  # of an average task. With more, most slots would be empty, and would still take memory
_MONTHS = 12
NO_SLOT = 0  # whose value stays 0


class Cycle(NamedTuple):
    period: float = _DAY  # seconds
    slots: int = 0

    def places(self, times: np.ndarray) -> np.ndarray:
        """Each time's slot, from 0."""
        if self == _BY_MONTH:
            return (times // _DAY).astype("M8[D]").astype("M8[M]").astype(np.int64) % _MONTHS
        # A second is added, so that rounding cannot put a time that starts a slot into the one before.
        return ((times + 1.0) % self.period * self.slots / self.period).astype(np.int64) % self.slots


_BY_MONTH = Cycle(_YEAR, _MONTHS)


class Cycles(NamedTuple):
    coarse: Cycle = Cycle()
    fine: Cycle = Cycle()

    @classmethod
    def of(cls, step: float, rows_a_task: float) -> "Cycles":
        """The richest that suit dates which lie so many seconds apart."""
        choices = []
        if step < _WITHIN_A_DAY:
            day = Cycle(_DAY, min(round(_DAY / step), _MOST_SLOTS_A_DAY))
            choices = [cls(day, Cycle(7 * _DAY, 7 * day.slots)), cls(fine=day)]
        elif step < _DAILY:
            choices = [cls(fine=Cycle(7 * _DAY, 7))]
        elif step < _WEEKLY:
            choices = [cls(_BY_MONTH, Cycle(_YEAR, int(_YEAR / step)))]
        elif step < _MONTHLY:
            choices = [cls(fine=_BY_MONTH)]
        return next((one for one in choices if one.fine.slots <= _MOST_SLOTS_A_ROW * rows_a_task), cls())

    @property
    def slots(self) -> int:
        """Their number, with `NO_SLOT`. The coarse ones come next, and the fine ones last."""
        return 1 + self.coarse.slots + self.fine.slots

    def slots_of(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coarse and the fine slot of each time on the wall clock."""
        times = np.nan_to_num(times)
        none = np.full(len(times), NO_SLOT)
        coarse = 1 + self.coarse.places(times) if self.coarse.slots else none
        fine = 1 + self.coarse.slots + self.fine.places(times) if self.fine.slots else none
        return coarse, fine
