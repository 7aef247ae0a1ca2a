"""Whether the user's loss is convex in a row's prediction, wherever the prior lets that lie.

Nothing is assumed: each new row is tried on grids of every scale, and the first that fails hands the learner to
particles, which follow a change of leader.
"""

import math

import numpy as np

from samplers._numba.jit import inline, subroutine
from samplers._numba.lanes import LANES, view
from samplers.online.sites.gaussian import marginal
from samplers.online.sites.state import FIRST_MEAN, FIRST_SPREAD, MOST_POINTS, POINTS, VALUES, Law
from samplers.online.sites.tilting import Row, row_of, score_points

_GRID = MOST_POINTS // 3
_PRIOR_REACH = 6.0  # standard deviations of a Gaussian prior
# Shares of the way from a centre to each end of the range, from all of it down to a ten-millionth.
_SHARES = np.concatenate([-(3.0 ** -np.arange(_GRID // 2)), [0.0], 3.0 ** -np.arange(_GRID // 2 - 1)[::-1]])
_ROUNDING = 1e-9  # of the losses, by which they may seem to bend the wrong way
_SMALLEST_LOSS = 1e-5  # as far as rounding goes: a tiny loss may be a difference of numbers near 1, as log(1 + e) is


@subroutine
def looks_convex(law: Law, line: np.ndarray) -> bool:
    """On an even grid, on one that closes in on y, where a well would lie, and on one that closes in on the law."""
    row = row_of(law, line, 1.0)
    points = law.work[POINTS]
    mean = marginal(law, line)[0]
    lowest = row.lowest
    highest = row.highest
    if highest == math.inf:
        centre = prior_variance = 0.0
        for j in range(law.dim):
            centre += line[j] * law.prior[FIRST_MEAN, j]
            prior_variance += (line[j] * law.prior[FIRST_SPREAD, j]) ** 2
        reach = _PRIOR_REACH * math.sqrt(prior_variance)
        lowest = min(centre, mean, row.y) - reach
        highest = max(centre, mean, row.y) + reach
    for i in range(_GRID):
        points[i] = lowest + (highest - lowest) * i / (_GRID - 1)
        points[_GRID + i] = _towards(row.y, lowest, highest, _SHARES[i])
        points[2 * _GRID + i] = _towards(mean, lowest, highest, _SHARES[i])
    score_points(law, row, MOST_POINTS)
    values = law.work[VALUES]
    for start in range(0, MOST_POINTS, _GRID):
        if not _is_convex(points[start : start + _GRID], values[start : start + _GRID]):
            return False
    return True


@inline
def _towards(centre: float, lowest: float, highest: float, share: float) -> float:
    centre = min(max(centre, lowest), highest)
    return centre + share * (highest - centre if share > 0.0 else centre - lowest)


@inline
def _is_convex(points: np.ndarray, values: np.ndarray) -> bool:
    """A convex loss may be +inf towards its ends, as where it overflows. It must be finite somewhere, and never NaN."""
    first = 0
    last = len(values) - 1
    while first < last and values[first] == math.inf:
        first += 1
    while last > first and values[last] == math.inf:
        last -= 1
    for i in range(first, last + 1):
        if not abs(values[i]) < math.inf:
            return False
    for i in range(first + 1, last):
        left = points[i] - points[i - 1]
        right = points[i + 1] - points[i]
        chord = right * values[i - 1] + left * values[i + 1]
        size = right * abs(values[i - 1]) + left * abs(values[i + 1]) + (left + right) * _SMALLEST_LOSS
        if (left + right) * values[i] > chord + _ROUNDING * size:
            return False
    return True


@subroutine
def note_witness(law: Law, line: np.ndarray) -> None:
    """At the prediction that is a standard deviation above the mean, since many losses agree at y itself."""
    row = row_of(law, line, 1.0)
    mean, variance = marginal(law, line)
    law.numbers.witness_prediction = min(max(mean + math.sqrt(variance), row.lowest), row.highest)
    law.numbers.witness_y = row.y
    law.numbers.witness_loss = loss_at_witness(law)


@subroutine
def loss_at_witness(law: Law) -> float:
    view(law.work[POINTS], 0)[0] = law.numbers.witness_prediction
    score_points(law, Row(law.numbers.witness_y, 1.0, -math.inf, math.inf), LANES)
    return law.work[VALUES, 0]
