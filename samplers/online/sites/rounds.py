"""A round: the new rows get their sites, and some old sites are fitted again, since the law has moved on.

Old rows are refitted in passes, a few in each round, so no round's cost grows with the past. A pass measures at the
probes how much its refits have changed the sites, which sets the pace of the next, and how much the sites still miss.
"""

import math

import numpy as np

from samplers._numba.jit import inline, lean_kernel, subroutine
from samplers._numba.lanes import view
from samplers._numba.pinned import value_at
from samplers._numba.pointers import call_at, call_python
from samplers.kernels.linalg import dot
from samplers.online.carrier import LEARNED, NEEDS_PARTICLES
from samplers.online.past import close_round, open_round
from samplers.online.sites.convexity import looks_convex, loss_at_witness, note_witness
from samplers.online.sites.gaussian import raise_to_power
from samplers.online.sites.prior_sites import refit_prior_sites, scale_prior_sites, start_at_prior
from samplers.online.sites.products import clear, inner
from samplers.online.sites.row_sites import IN_PASS, NEW_ROW, OUT_OF_TURN, add_squared_row, fit_site, variance_of
from samplers.online.sites.state import (
    CENTRE,
    CURVATURE,
    MEAN,
    MISSED_AT_PROBES,
    MOVED_AT_PROBES,
    PASS_START,
    SLOPE,
    Law,
    State,
    arrays_of,
)

FROM_PRIOR = 0.0  # as the share of the past that is kept
CHANGED_LOSS = "the loss has changed since the last round. It must stay a fixed function of the prediction and y"
_EXTREME_SHARE = 1e4  # beyond which, or its inverse, scaling the sites would cost digits, and they are fitted afresh
SAME_LOSS = 1e-6  # relative. The lanes may round otherwise than the function itself

_STALE = 0.002  # variances a coordinate: the change that a pass should make. It leaves means some 0.03 sd off
_FAR_OFF = 0.05  # variances a coordinate, and ten more: the change from which the sites are fitted to the end at once
_TRAVEL = 0.5  # variances a coordinate, that the mean may move in one pass. The probes then see a corner coming
_SLOWEST_PACE = 3.0  # refits a round. A pass then ends by the time that the rows have grown by half
_FASTEST_PACE = 8.0  # unless that is under the next share of the rows, as it is only if the law keeps drifting
_FASTEST_SHARE = 1 / 256
_SURPRISE = 10.0  # variances, beyond one for each coordinate: a move by one round after which all sites are stale
# What the sites miss, for each coordinate, where no single row bends the law but many with one corner do. It is then
# so far from Gaussian that one row can change it beyond what the Gaussian shows, and all sites are refitted each round.
_SHARED_CORNER = 0.04
_STRAIN = 0.22  # nats, times sqrt(dim): the change in a site at its prediction, from which it is refitted out of turn
_MOST_SCANS, _SETTLED = 6, 0.05  # such scans go on until no refit moves the Gaussian by so many variances
_JOLT = 2.0  # variances: a move by one such refit, after which all sites are stale
_MOST_PASSES, _MOST_FITS = 50, 20_000  # in one round, which may pass either. Two heavy rows that disagree need hundreds
_LEAST_DAMPING = 1 / 16  # the share of a refit that is made, which falls while the passes overshoot
_RECOVERY = 1.2  # of that share after a pass that does not. It is slower than its fall, by a half
_WORK_BETWEEN_SIGNALS = 2**27  # multiplications: some 30 ms
_WORK_A_QUADRATURE = 2000


@lean_kernel
def learn(pointer: int, k: int, rows: np.ndarray, rate: float) -> int:
    state = value_at(pointer)
    law = Law(state.ledger[k], state.numbers[k], state.model[0], *arrays_of(state, k))
    entry = law.entry
    added, kept = open_round(entry, rows, rate)
    if law.model.is_own_loss and entry.rows:
        now = loss_at_witness(law)
        then = law.numbers.witness_loss
        if not (now == then or abs(now - then) <= SAME_LOSS * abs(then)):
            raise ValueError(CHANGED_LOSS)
    for line in law.table[entry.rows : entry.rows + added] if entry.is_squared else law.table[:0]:
        if not entry.scale * kept * line[law.dim + 1] * line[law.dim] ** 2 < math.inf:
            raise ValueError("y is too large for float64 to hold its squared loss: correct it, or rescale y")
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
    numbers = law.numbers
    table = law.table
    end = law.entry.rows + added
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
        move = add_squared_row(law, table[i], scale) if law.entry.is_squared else fit_site(law, i, scale, NEW_ROW, 1.0)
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
def predict(pointer: int, k: int, X: np.ndarray, out: np.ndarray) -> None:
    state = value_at(pointer)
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
    clear(law.vectors[PASS_START])
    clear(law.vectors[MISSED_AT_PROBES : MOVED_AT_PROBES + 1])


@inline
def _refit_strained(law: Law, rows: int, scale: float) -> float:
    """Where single rows shape the law, as the middle ones do a median, they cannot wait for their turn in the pass.

    Returns the largest move that one of them has made.
    """
    largest = 0.0
    strain = _STRAIN * math.sqrt(law.dim)
    for _ in range(_MOST_SCANS):
        moved = 0.0
        for i in range(rows):
            line = law.table[i]
            site = law.notes[i]
            distance = abs(dot(line[: law.dim], law.vectors[MEAN]) - site[CENTRE])
            if scale * line[law.dim + 1] * (2.0 * site[CURVATURE] * distance + abs(site[SLOPE])) * distance > strain:
                moved = max(moved, fit_site(law, i, scale, OUT_OF_TURN, 1.0))
        largest = max(largest, moved)
        if moved < _SETTLED:
            break
    return largest


@subroutine
def _refit_rows(law: Law, rows: int, scale: float, added: int, moved: float) -> float:
    """Go on with the pass, by the pace. If the sites are far off, make passes until they have settled.

    The round has `moved` the Gaussian so far. Returns how much further the refits do.
    """
    numbers = law.numbers
    far_off = _FAR_OFF * (law.dim + 10)
    travelled = inner(law.vectors[PASS_START], law.vectors[PASS_START]) / (_TRAVEL * (law.dim + 1))
    behind = min(travelled, 1.0) * rows - max(numbers.cursor - law.entry.dropped, 0)
    numbers.debt = min(max(numbers.debt + numbers.pace * max(added, 1), behind), rows)
    is_far_off = _has_shared_corner(law, numbers.missed) or moved > _SURPRISE + 0.25 * law.dim
    refitted = 0.0
    if numbers.rough_rows and not is_far_off:
        refitted = _refit_strained(law, rows, scale)
        is_far_off = refitted > _JOLT
    if is_far_off:
        _restart_pass(law)
        refit_prior_sites(law)
    passes = fits = 0
    damping = 1.0
    last_change = math.inf
    largest_move = 0.0
    while (numbers.debt >= 1.0 or is_far_off) and (passes < _MOST_PASSES or fits < _MOST_FITS):
        _hear_signals(law, fits)
        i = min(max(numbers.cursor - law.entry.dropped, 0), rows - 1)
        move = fit_site(law, i, scale, IN_PASS, damping)
        if not math.isnan(move):  # a site that cannot be fitted stays as it is
            refitted += move
            largest_move = max(largest_move, move / damping**2)
        fits += 1
        numbers.cursor = law.entry.dropped + i + 1
        numbers.debt = max(numbers.debt - 1.0, 0.0)
        # Two rows' large moves may cancel at the probes.
        change = max(variance_of(view(law.vectors[MOVED_AT_PROBES], 0)[0]), largest_move)
        is_far_off |= change > far_off or (passes == 0 and _has_shared_corner(law, _missed_in_pass(law)))
        if i + 1 == rows:
            _end_pass(law, rows, change, passes == 0)
            passes += 1
            largest_move = 0.0
            if is_far_off:
                is_far_off = change + refit_prior_sites(law) > _STALE * law.dim
                damping = max(0.5 * damping, _LEAST_DAMPING) if change > last_change else min(_RECOVERY * damping, 1.0)
                last_change = change
    numbers.missed = max(numbers.missed, _missed_in_pass(law))  # bad news does not wait for the pass to end
    return refitted


@inline
def _has_shared_corner(law: Law, missed: float) -> bool:
    return not law.numbers.rough_rows and missed > _SHARED_CORNER * law.dim


@inline
def _missed_in_pass(law: Law) -> float:
    """On average a site is half a pass old, so half of the pass's change counts too."""
    missed = view(law.vectors[MISSED_AT_PROBES], 0)[0]
    moved = view(law.vectors[MOVED_AT_PROBES], 0)[0]
    return variance_of(missed) + 0.5 * variance_of(moved)


@inline
def _end_pass(law: Law, rows: int, change: float, sets_pace: bool) -> None:
    numbers = law.numbers
    numbers.missed = _missed_in_pass(law)
    numbers.rough_rows = max(numbers.rough_rows - 1, 0)
    _restart_pass(law)
    if sets_pace:
        pace = numbers.pace * min(max(math.sqrt(change / (_STALE * law.dim)), 0.5), 2.0)
        numbers.pace = min(max(pace, _SLOWEST_PACE), max(_FASTEST_PACE, _FASTEST_SHARE * rows))
