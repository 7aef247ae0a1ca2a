"""A round: the new rows get their sites, and some old sites are fitted again, since the law has moved on.

Old rows are refitted in passes, a few in each round, so no round's cost grows with the past. A pass measures at the
probes how much its refits have changed the sites, which sets the pace of the next, and how much the sites still miss.
"""

import math

import numpy as np

from samplers._numba.jit import inline, lean_kernel, subroutine
from samplers._numba.lanes import view
from samplers._numba.pointers import call_at, call_python
from samplers.kernels.linalg import dot
from samplers.online.carrier import LEARNED, NEEDS_PARTICLES
from samplers.online.past import close_round, open_round
from samplers.online.sites.convexity import looks_convex, loss_at_witness, note_witness
from samplers.online.sites.gaussian import raise_to_power
from samplers.online.sites.prior_sites import refit_prior_sites, scale_prior_sites, start_at_prior
from samplers.online.sites.products import clear
from samplers.online.sites.row_sites import add_squared_row, fit_site, variance_of
from samplers.online.sites.state import MEAN, MISSED_AT_PROBES, MOVED_AT_PROBES, Law, State, arrays_of

FROM_PRIOR = 0.0  # as the share of the past that is kept
CHANGED_LOSS = "the loss has changed since the last round. It must stay a fixed function of the prediction and y"
_EXTREME_SHARE = 1e4  # beyond which, or its inverse, scaling the sites would cost digits, and they are fitted afresh
SAME_LOSS = 1e-6  # relative. The lanes may round otherwise than the function itself

_STALE = 0.002  # variances a coordinate: the change that a pass should make. It leaves means some 0.03 sd off
_FAR_OFF = 0.05  # variances a coordinate, and ten more: the change from which the sites are fitted to the end at once
_SLOWEST_PACE = 3.0  # refits a round. A pass then ends by the time that the rows have grown by half
_FASTEST_PACE = 32.0  # unless that is under the next share of the rows, as it is only if the law keeps drifting
_FASTEST_SHARE = 1 / 256
_SURPRISE = 10.0  # variances, beyond one for each coordinate: a move by one round after which all sites are stale
_MOST_PASSES = 100  # in one round
_LEAST_DAMPING = 1 / 16
_WORK_BETWEEN_SIGNALS = 2**27  # multiplications: some 30 ms
_WORK_A_QUADRATURE = 2000


@lean_kernel
def learn(state: State, k: int, rows: np.ndarray, rate: float) -> int:
    law = Law(state.ledger[k], state.numbers[k], state.model[0], *arrays_of(state, k))
    entry = law.entry
    added, kept = open_round(entry, rows, rate)
    if law.model.is_own_loss and entry.rows:
        now, then = loss_at_witness(law), law.numbers.witness_loss
        if not (now == then or abs(now - then) <= SAME_LOSS * abs(then)):
            raise ValueError(CHANGED_LOSS)
    is_extreme = not 1.0 / _EXTREME_SHARE < kept < _EXTREME_SHARE
    if not call_at(law.model.settle, (state, k, added, FROM_PRIOR if is_extreme else kept, entry.scale * kept)):
        return NEEDS_PARTICLES
    close_round(entry, added, kept, rate)
    return LEARNED


@lean_kernel
def settle(state: State, k: int, added: int, kept: float, scale: float) -> int:
    """Scale the past rows' sites by `kept`, and take in the rows that were added behind them.

    Returns 0 if the sites cannot carry one of those. After a round of one row they are then as they were.
    """
    law = Law(state.ledger[k], state.numbers[k], state.model[0], *arrays_of(state, k))
    numbers, table, end = law.numbers, law.table, law.entry.rows + added
    first = 0 if kept == FROM_PRIOR else law.entry.rows
    moved = 0.0
    if law.model.is_own_loss:
        for i in range(first, end):
            if not looks_convex(law, table[i]):
                return 0
    if kept == FROM_PRIOR:
        _start(law)
    elif kept != 1.0:
        moved += _scale_sites(law, kept)
    if kept != 1.0:
        refit_prior_sites(law)
    for i in range(first, end):
        _hear_signals(law, i - first)
        move = add_squared_row(law, table[i], scale) if law.entry.is_squared else fit_site(law, i, scale, True, 1.0)
        if math.isnan(move):
            if kept != FROM_PRIOR:
                _scale_sites(law, 1.0 / kept)
            return 0
        moved += move
    if end and not law.entry.is_squared:
        moved += _refit_rows(law, end, scale, end - first, moved)
    moved += refit_prior_sites(law)
    if law.model.is_own_loss and end > first:
        note_witness(law, table[end - 1])
    numbers.news += moved
    numbers.trajectories = 0
    return 1


@lean_kernel
def predict(state: State, k: int, X: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(X)):
        out[i] = dot(X[i], state.memory[k, MEAN])


@inline
def _start(law: Law) -> None:
    start_at_prior(law)
    numbers = law.numbers
    numbers.cursor = law.entry.dropped
    numbers.pace = _SLOWEST_PACE
    numbers.debt = numbers.missed = 0.0
    numbers.rough_rows = 0
    numbers.news = math.inf  # the chain must start again too


@subroutine
def _scale_sites(law: Law, factor: float) -> float:
    """The rows' sites follow their weights by themselves. Returns the Gaussian's move."""
    raise_to_power(law, factor)
    scale_prior_sites(law, factor)
    law.numbers.missed *= max(factor, 1.0) ** 2
    return 0.5 * law.dim * math.log(factor) ** 2


@inline
def _hear_signals(law: Law, fits: int) -> None:
    """Now and then, if the call can be undone."""
    if (
        law.model.signal_check
        and (fits + 1) % (1 + _WORK_BETWEEN_SIGNALS // (3 * law.root.size + _WORK_A_QUADRATURE)) == 0
    ):
        call_python(law.model.signal_check, ())


@inline
def _restart_pass(law: Law) -> None:
    law.numbers.cursor = law.entry.dropped
    clear(law.vectors[MISSED_AT_PROBES : MOVED_AT_PROBES + 1])


@subroutine
def _refit_rows(law: Law, rows: int, scale: float, added: int, moved: float) -> float:
    """Go on with the pass, by the pace. If the sites are far off, make passes until they have settled."""
    numbers, allowed = law.numbers, _STALE * law.dim
    missed, changes = view(law.vectors[MISSED_AT_PROBES], 0), view(law.vectors[MOVED_AT_PROBES], 0)
    numbers.debt = min(numbers.debt + numbers.pace * max(added, 1), rows)
    is_far_off = moved > _SURPRISE + 0.25 * law.dim
    if is_far_off:
        _restart_pass(law)
        refit_prior_sites(law)
    passes, fits, damping, last_change, refitted = 0, 0, 1.0, math.inf, 0.0
    while (numbers.debt >= 1.0 or is_far_off) and passes < _MOST_PASSES:
        _hear_signals(law, fits)
        i = min(max(numbers.cursor - law.entry.dropped, 0), rows - 1)
        move = fit_site(law, i, scale, False, damping)
        refitted += 0.0 if math.isnan(move) else move
        fits += 1
        numbers.cursor = law.entry.dropped + i + 1
        numbers.debt = max(numbers.debt - 1.0, 0.0)
        change = variance_of(changes[0])
        is_far_off |= change > _FAR_OFF * (law.dim + 10)
        if i + 1 < rows:
            continue
        numbers.missed = variance_of(missed[0]) + 0.5 * change
        numbers.rough_rows = max(numbers.rough_rows - 1, 0)
        _restart_pass(law)
        if not passes:
            pace = numbers.pace * min(max(math.sqrt(change / allowed), 0.5), 2.0)
            numbers.pace = min(max(pace, _SLOWEST_PACE), max(_FASTEST_PACE, _FASTEST_SHARE * rows))
        passes += 1
        if is_far_off:
            is_far_off = change + refit_prior_sites(law) > allowed
            damping = max(0.5 * damping, _LEAST_DAMPING) if change > last_change else min(1.2 * damping, 1.0)
            last_change = change
    return refitted
