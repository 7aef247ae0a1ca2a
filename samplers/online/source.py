"""A learner's round inside the user's own Numba code."""

from typing import Any, NamedTuple

import numpy as np

from samplers._numba.interrupts import SIGNAL_CHECK
from samplers._numba.jit import implements, inline, lean_kernel, specialise
from samplers._numba.pointers import Callback, address_of_array, call_at, call_python, floats_at
from samplers.online.carrier import LEARNED, NEEDS_PARTICLES, TABLE_FULL, Access, draw_into, fill_row, is_good_row
from samplers.online.engine import Engine
from samplers.priors.base import draw_rows

_IN_PYTHON = -1  # as the carrier, for a loss that needs Python to undo a round
_WORK_BETWEEN_SIGNALS = 2_000_000  # multiplications: about a millisecond, beside which a call into Python is nothing


class LearnerSource(NamedTuple):
    """One learner in a form that Numba can read. A call is refused while another thread works on that learner."""

    dim: int
    learner: int
    first_round: int
    rates: np.ndarray  # of each round that there is room for
    access: Access  # to the carrier that had the learner when the source was made
    carrier: int
    learn_rows: int  # these three are addresses, so that the user's function does not compile the whole round again
    learn: int
    draw: int
    learn_in_python: np.ndarray  # these two serve once the learner has left that carrier, and keep its engine alive
    draw_in_python: np.ndarray
    calls: np.ndarray  # since Ctrl-C was last heard, and the most that may pass
    signal_check: int

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a source works on its learner's own memory, and cannot be copied: copy or save the learner")


def source_of(engine: Engine, k: int, rates: np.ndarray) -> LearnerSource:
    engine.past.reserve(np.array([k]), len(rates))
    carrier = engine.carrier(k)
    dim = engine.settings.prior.dim

    def learn(row: int, rate: float) -> None:
        with engine.lock:
            engine.learn(k, floats_at(row, (1, dim + 2)), rate)

    def draw(rows: int, count: int) -> None:
        with engine.lock:
            floats_at(rows, (count, dim))[:] = engine.draw(np.full(count, k))

    return LearnerSource(
        dim=dim,
        learner=k,
        first_round=int(engine.rounds(k)),
        rates=rates,
        access=carrier.new_access(),
        carrier=carrier.code if carrier.needs_no_undo else _IN_PYTHON,
        learn_rows=carrier.kernels.learn_rows_address,
        learn=carrier.kernels.learn_address,
        draw=carrier.kernels.draw_address,
        learn_in_python=Callback(learn).handle,
        draw_in_python=Callback(draw).handle,
        calls=np.array([0, _WORK_BETWEEN_SIGNALS // carrier.work_a_round]),
        signal_check=SIGNAL_CHECK,
    )


def _check_source(source: Any) -> None:
    """When `update` is compiled: a prior has a source too, which is easily given by mistake."""


@specialise(_check_source)
def _compiled_check(source: Any) -> Any:
    if getattr(source, "instance_class", None) is not LearnerSource:
        raise TypeError("samplers.update takes the source of a learner, which OnlineEWA.source(rounds) gives")
    return lambda source: None


@inline
def _hear_signals(source: LearnerSource) -> None:
    source.calls[0] += 1
    if source.calls[0] > source.calls[1]:
        source.calls[0] = 0
        call_python(source.signal_check, ())


@inline
def _is_on_its_carrier(source: LearnerSource) -> bool:
    return source.access.ledger[source.learner].carrier == source.carrier


@implements(draw_rows, LearnerSource)
def _draw_rows(source: LearnerSource, rows: np.ndarray) -> None:
    if not _is_on_its_carrier(source):
        call_python(int(source.draw_in_python[0]), (address_of_array(rows), len(rows)))
        return
    for i in range(len(rows)):
        _hear_signals(source)
        draw_into(source.access, source.draw, source.learner, rows[i : i + 1])


@lean_kernel
def update(source: LearnerSource, x: np.ndarray, y: float, weight: float = 1.0) -> None:
    """Teach an online learner one row. It can be called in `@njit` code.

    Parameters
    ----------
    source : LearnerSource
        The result of `OnlineEWA.source`.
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
    RuntimeError
        If another thread is working on the same learner.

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
    _check_source(source)
    _hear_signals(source)
    access = source.access
    entry = access.ledger[source.learner]
    done = entry.rounds - source.first_round
    if x.ndim != 1 or len(x) != source.dim:
        raise ValueError("x must be one row, with a number for each of the prior's coordinates")
    fill_row(access.row[0], x.flat, np.float64(y), np.float64(weight))
    if not is_good_row(entry, access.row[0]):
        raise ValueError(
            "x and y must be finite, y must be a label that the loss takes (-1 or 1, or a count for the poisson loss), "
            "and the weight must be finite and at least 0"
        )
    status = NEEDS_PARTICLES if 0 <= done < len(source.rates) else TABLE_FULL
    if status != TABLE_FULL and _is_on_its_carrier(source):
        status = call_at(source.learn_rows, (access, source.learn, source.learner, access.row, source.rates[done]))
    if status == TABLE_FULL:
        raise ValueError("the source has run out of room: ask the learner for another, with source(rounds)")
    if status != LEARNED:
        call_python(int(source.learn_in_python[0]), (address_of_array(access.row), source.rates[done]))
