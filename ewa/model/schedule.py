"""When the model refreshes, and what a refresh may spend. Every such number is here, with its reason."""

import math
from typing import NamedTuple

# A refresh costs in proportion to the rows, so growing by a fixed share keeps the total in proportion too.
_GROWTH = 4  # a refresh each time the rows grow by a quarter
_SHORTEST_FORGETFUL_GAP = 16  # rows; with forgetting a refresh comes every half of a half-life, but no more often
_FIT_GROWTH = 3  # `fit` needs forecasts only to weigh the structures, and refreshes each time the rows triple
_LAST_FIT_SHARE = 0.7  # up to this share of the rows, so that the rest is forecast by nearly the final model
_FIRST_FIT_ROWS = 8
FEW_ROWS = 200  # up to which an index may be found only by a `fit`'s last refresh, which so searches harder
_FIRST_SPARSE_ROWS, _ROWS_A_FEATURE = 32, 3  # between these, so do a stream's searches

_FIRST_RESTART = 8  # rows. Fresh starting points are tried each time the rows double, since an early mode may be wrong
_SHORTEST_FORGETFUL_RESTART = 64  # with forgetting also every two half-lives, but no more often than this
LEAST_ACTIVE_WEIGHT = 0.05  # a structure with less is refitted only at a restart

HALF_LIVES_KEPT = 8  # older rows weigh under 0.4%
OLDEST_HALF_LIVES = 20  # a weight stops falling here, so that its inverse stays moderate

BLOCK = 16_384  # rows in one call of a kernel, since Ctrl-C waits for it

FOLLOWING_ROUNDS = 4  # Gauss-Newton steps, at most, for indices that only follow their mode
RESTART_ROUNDS = 8  # and for those that start afresh, which must get far enough to be compared
# In deviance. A round that gains less cuts the error by a fifth of a percent, or by chance.
_GAIN_A_ROW = 0.002
_LEAST_GAIN = 2.0

MAX_SAMPLED_FEATURES = 50  # beyond these, particles need too many moves
MAX_SEARCHED_ROWS = 20_000  # beyond these, an index has settled on its mode
SEARCH_COST = 2e-6  # seconds a point, which a search keeps to by leaving rows out
_SEARCH_SHARE, _FEWEST_SEARCHERS = 4, 16  # a quarter of the particles find a mode; all are needed only to describe it
_ROW_MOVES = 6_000  # a stage's moves times the rows: with many rows the law is near a Gaussian, and few are needed
_FEWEST_MOVES = 6
_FEWEST_SPARSE_MOVES = 20  # each changes one coordinate only

ROWS_FOR_A_SCALE = 16  # fewer do not show whether effects multiply
ROWS_FOR_A_SMOOTHER = 8  # of an average task. Fewer would hardly give it a forecast, for a state of some 4 kB a task
_ROWS_A_RANGE = 20
FURTHEST_REACH = 10.0


class RowCounts(NamedTuple):
    """The rows learned so far, and by the time of the last of each event."""

    now: int = 0
    refresh: int = 0
    restart: int = 0


def next_refresh(counts: RowCounts, half_life: float | None, fit_rows: int) -> int:
    """`fit_rows` is the number of rows of a `fit`, after the last of which there is always a refresh."""
    gap = counts.refresh // _GROWTH
    if counts.now < fit_rows:
        gap = _next_fit_refresh(counts.refresh, fit_rows) - counts.refresh
    if half_life is not None:
        gap = min(gap, max(int(half_life / 2), _SHORTEST_FORGETFUL_GAP))
    return counts.refresh + max(gap, 1)


def _next_fit_refresh(last: int, total: int) -> int:
    due = total
    rows = int(_LAST_FIT_SHARE * total)
    while rows > last and rows >= min(_FIRST_FIT_ROWS, total // 2):
        due = rows
        rows = rows // _FIT_GROWTH
    return due


def restart_is_due(counts: RowCounts, half_life: float | None) -> bool:
    gap = max(counts.restart, _FIRST_RESTART)
    if half_life is not None:
        gap = min(gap, max(math.ceil(2 * half_life), _SHORTEST_FORGETFUL_RESTART))
    return counts.now - counts.restart >= gap


def has_converged(gain: float, rows: float) -> bool:
    return abs(gain) < _LEAST_GAIN + _GAIN_A_ROW * rows


def search_particles(particles: int) -> int:
    return max(particles // _SEARCH_SHARE, _FEWEST_SEARCHERS)


def max_moves(rows: int, dim: int, sparse: bool) -> int:
    """For a stage of the particles. Twice the dimension is about what a random walk needs to move every coordinate."""
    affordable = max(2 * _ROW_MOVES // rows, _FEWEST_SPARSE_MOVES) if sparse else max(_ROW_MOVES // rows, _FEWEST_MOVES)
    return min(affordable, 10 + dim)


def reach(rows: float) -> float:
    """How many ranges beyond a column's range its slope is followed. A few rows show neither range nor slope."""
    return min(rows / _ROWS_A_RANGE, FURTHEST_REACH)


def supports_sparse_index(rows: float, dim: int) -> bool:
    """With fewer features there is little to leave out, and with fewer rows nothing to tell them apart by."""
    return dim >= 3 and rows >= 8


def hides_sparse_index(rows: float, dim: int) -> bool:
    """Whether the rows could show a sparse index, and yet are so few for so many features that a search may miss it."""
    return _FIRST_SPARSE_ROWS <= rows <= min(FEW_ROWS, _ROWS_A_FEATURE * dim)


def support_has_settled(rows: float, dim: int) -> bool:
    """With some 30 rows for each feature, an index's law is near a Gaussian, and a sparse one keeps its support."""
    return rows > min(400 + 30 * dim, 3000)


def supports_modes(rows: float, dim: int, indices: int) -> bool:
    """A mode overfits unless there are about four rows for each of its parameters."""
    return dim >= indices and rows >= 4 * indices * (dim + 4)
