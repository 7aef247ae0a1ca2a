"""When the model refreshes, and what a refresh may spend. Every such number is here, with its reason."""

import math
from typing import NamedTuple

# A refresh costs in proportion to the rows, so growing by a fixed share keeps the total in proportion too.
_GROWTH = 8  # a refresh each time the rows grow by an eighth
_SLOW_GROWTH = 3  # and by a third from _MANY_ROWS on, when an eighth more hardly moves the fit
_MANY_ROWS = 50_000
_SHORTEST_FORGETFUL_GAP = 16  # rows; with forgetting a refresh comes every half of a half-life, but no more often

_ALWAYS_RESAMPLED = 4096  # rows up to which the particles move at every refresh; beyond, they are most of its cost
_RESAMPLING_GROWTH = 4  # they then wait until a quarter of the rows are new

_FIRST_RESTART = 16  # rows. Fresh starting points are tried each time the rows double, since an early mode may be wrong
_SHORTEST_FORGETFUL_RESTART = 64  # with forgetting also every two half-lives, but no more often than this
MAX_RESTARTED_ROWS = 20_000  # beyond these, a sampled index has settled on its mode

HALF_LIVES_KEPT = 8  # older rows weigh under 0.4%
OLDEST_HALF_LIVES = 20  # a weight stops falling here, so that its inverse stays moderate

BLOCK = 16_384  # rows in one call of a kernel, since Ctrl-C waits for it

VARIANCE_ROUNDS = 2  # steps towards the likeliest variances in a refresh; the next refresh goes on from there
FOLLOWING_ROUNDS = 2  # Gauss-Newton steps for indices that only follow their mode
RESTART_ROUNDS = 8  # and for those that start afresh, which must get far enough to be compared
BETTER_MODE = 2.0  # nats of mean energy by which restarted particles must win, which is beyond their noise

_ROW_MOVES = 60_000  # a stage's moves times the rows: with many rows the law is near a Gaussian, and few are needed
_FEWEST_MOVES = 8
_FEWEST_SPARSE_MOVES = 30  # each changes one coordinate only


class RowCounts(NamedTuple):
    """The rows learned so far, and by the time of the last of each event."""

    now: int = 0
    refresh: int = 0
    resampling: int = 0
    restart: int = 0


def next_refresh(counts: RowCounts, half_life: float | None) -> int:
    gap = counts.refresh // (_GROWTH if counts.refresh < _MANY_ROWS else _SLOW_GROWTH)
    if half_life is not None:
        gap = min(gap, max(int(half_life / 2), _SHORTEST_FORGETFUL_GAP))
    return counts.refresh + max(gap, 1)


def restart_is_due(counts: RowCounts, half_life: float | None) -> bool:
    gap = max(counts.restart, _FIRST_RESTART)
    if half_life is not None:
        gap = min(gap, max(math.ceil(2 * half_life), _SHORTEST_FORGETFUL_RESTART))
    return counts.now - counts.restart >= gap


def resampling_is_due(counts: RowCounts, remembered: int, half_life: float | None) -> bool:
    gap = min(counts.now / _RESAMPLING_GROWTH, half_life or math.inf)
    return remembered <= _ALWAYS_RESAMPLED or counts.now - counts.resampling > gap


def max_moves(rows: int, dim: int, sparse: bool) -> int:
    """For a stage of the particles. Twice the dimension is about what a random walk needs to move every coordinate."""
    affordable = max(2 * _ROW_MOVES // rows, _FEWEST_SPARSE_MOVES) if sparse else max(_ROW_MOVES // rows, _FEWEST_MOVES)
    return min(affordable, 20 + 2 * dim)


def supports_sparse_index(rows: float, dim: int) -> bool:
    """With fewer features there is little to leave out, and with fewer rows nothing to tell them apart by."""
    return dim >= 3 and rows >= 8


def support_has_settled(rows: float, dim: int) -> bool:
    """With some 30 rows for each feature, the sparse index hardly ever changes its support."""
    return rows > min(400 + 30 * dim, 3000)


def supports_indices_at_mode(rows: float, dim: int, indices: int) -> bool:
    """A mode overfits unless there are about four rows for each of its parameters."""
    return dim >= indices and rows >= 4 * indices * (dim + 4)
