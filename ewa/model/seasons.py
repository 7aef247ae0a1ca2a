"""Harmonics of the day, the week and the year, from which a seasonal structure learns each task's own pattern.

They are numbered from 0 to `HARMONICS`: for each cycle in turn, the sine and the cosine of each multiple of its phase.
"""

import math

import numpy as np

from samplers.toolkit import subroutine

_DAY = 86_400.0  # seconds
_PERIODS = (_DAY, 7 * _DAY, 365.2425 * _DAY)
_MULTIPLES = (4, 3, 6)  # they give a day's two peaks, each weekday its own level, and each month
_FEWEST_CYCLES = 2  # in the rows, without which a cycle cannot be told from a drift
_FINEST = 1.9  # steps in the shortest wave. At 2 it alternates; the margin is for months of unequal length
_STEPS_IN_A_WEEK = 4  # at least. Business days have five, and need all its harmonics too
HARMONICS = 2 * sum(_MULTIPLES)


def visible_harmonics(step: float, span: float) -> np.ndarray:
    """Those that rows can show which lie this step apart and cover this span, in seconds."""
    visible = [
        step > 0
        and span >= _FEWEST_CYCLES * period
        and period / step >= (_STEPS_IN_A_WEEK if period == _PERIODS[1] else _FINEST * multiple)
        for period, multiples in zip(_PERIODS, _MULTIPLES, strict=True)
        for multiple in range(1, multiples + 1)
    ]
    return np.flatnonzero(np.repeat(visible, 2))


@subroutine
def fill_harmonics(time: float, out: np.ndarray) -> None:
    """All of them, each with a variance of 1. An unknown time gets their mean, which is 0."""
    place = 0
    for cycle in range(len(_PERIODS)):
        phase = 0.0 if math.isnan(time) else 2.0 * math.pi * (time / _PERIODS[cycle] % 1.0)
        first_sine = math.sin(phase)
        first_cosine = math.cos(phase)
        sine = 0.0
        cosine = 0.0 if math.isnan(time) else math.sqrt(2.0)
        for _ in range(_MULTIPLES[cycle]):
            sine, cosine = sine * first_cosine + cosine * first_sine, cosine * first_cosine - sine * first_sine
            out[place] = sine
            out[place + 1] = cosine
            place += 2
