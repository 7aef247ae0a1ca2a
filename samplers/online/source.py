"""A learner's round inside the user's own Numba code."""

from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import implements, lean_kernel
from samplers._numba.pointers import call_at
from samplers.online.engine import Engine
from samplers.online.rounds import BAD_ROW, draw_one
from samplers.online.state import Learners, Model, Room
from samplers.priors.base import draw_rows


class LearnerSource(NamedTuple):
    """One learner in a form that Numba can read. Use it in one thread at a time."""

    dim: int
    learners: Learners
    model: Model
    room: Room
    draw_streams: np.ndarray
    learner: int
    first_round: int
    rates: np.ndarray  # of each round that there is room for
    learn_row: int  # by address, so that the user's function does not compile the whole round again
    keeper: np.ndarray  # its base holds the engine, which kernels call back, for as long as the source lives

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a source works on its learner's own memory, and cannot be copied: copy or save the learner")


class _Keeper(bytearray):
    engine: Engine


def source_of(engine: Engine, draw_streams: np.ndarray, k: int, rates: np.ndarray) -> LearnerSource:
    engine.reserve(np.array([k]), len(rates))
    keeper = _Keeper(1)
    keeper.engine = engine
    state = engine.learners, engine.model, engine.new_room(), draw_streams
    first, address = int(engine.learners.numbers["rounds"][k]), engine.kernels.learn_row_address
    return LearnerSource(engine.settings.prior.dim, *state, k, first, rates, address, np.frombuffer(keeper, np.uint8))


@implements(draw_rows, LearnerSource)
def _draw_rows(source: LearnerSource, rows: np.ndarray) -> None:
    for i in range(len(rows)):
        draw_one(source.learners.points, source.learners.weights, source.draw_streams, source.learner, rows[i])


@lean_kernel
def update(source: LearnerSource, x: np.ndarray, y: float, weight: float = 1.0) -> None:
    """Teach an online learner one row. It can be called in `@njit` code.

    Parameters
    ----------
    source : LearnerSource
        The result of `OnlineEWA.source`. Use it in one thread at a time.
    x : ndarray
        Shape (dim,). The features.
    y : float
        The target, which must be a label that the loss takes.
    weight : float, default 1.0
        The factor on this row's loss, at least 0.

    Raises
    ------
    ValueError
        If the row is refused, or the source has no room left. The learner is then unchanged.

    Examples
    --------
    >>> import numba, numpy as np, samplers
    >>> @numba.njit
    ... def play(source, X, y):
    ...     theta, squares = np.empty(X.shape[1]), 0.0
    ...     for t in range(len(y)):
    ...         samplers.draw(source, theta)
    ...         squares += ((X[t] * theta).sum() - y[t]) ** 2
    ...         samplers.update(source, X[t], y[t])
    ...     return squares / len(y)
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> learner = samplers.OnlineEWA(samplers.L1Ball(2), rate=10.0, rng=0)
    >>> play(learner.source(500), X, X @ [0.5, -0.2]) < 0.02, learner.rounds
    (True, 500)
    """
    done = source.learners.numbers[source.learner].rounds - source.first_round
    if not 0 <= done < len(source.rates):
        raise ValueError("the source has run out of room: ask the learner for another, with source(rounds)")
    if x.ndim != 1 or len(x) != source.dim:
        raise ValueError("x must be one row, with a number for each of the prior's coordinates")
    row = source.room.row[0, : source.dim]
    for j in range(source.dim):
        row[j] = x.flat[j]
    state = source.learners, source.model, source.room, source.learner
    if call_at(source.learn_row, (*state, row, np.float64(y), np.float64(weight), source.rates[done])) == BAD_ROW:
        raise ValueError(
            "x and y must be finite, y must be a label that the loss takes (-1 or 1, or a count for the poisson loss), "
            "and the weight must be finite and at least 0"
        )
