"""Slice sampling along lines, by shrinking a randomly placed window (Neal 2003).

A sweep tries each coordinate; each column of the fitted factor, which follows correlations; and within a wall, pairs
of coordinates, which can trade length along a wall that blocks either alone.

A coordinate's window is the whole of a fitted marginal law, and shrinks in that law's probabilities (Heiner et al.
2024).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import inline, lean_kernel
from samplers.kernels.linalg import add_scaled, copy_into, dot
from samplers.kernels.random import below, uniform
from samplers.losses.energy import Energy
from samplers.moves.base import DONE, Chain, Move, Sample, Schedule, Trace, is_full, log_ratio, move_to, record
from samplers.moves.marginals import OFF_THE_KNOTS, fit_knots, rank_of, value_at, width_at
from samplers.moves.shape import Shape
from samplers.priors.base import place

_WINDOW = 8.0  # in standard deviations: wide enough to hold a slice, and each halving costs one evaluation
_MOST_SHRINKAGES = 60  # by then the window is below float64's precision, and the walker stays
_RARE = 0.1  # the share of the sweeps that try a diagonal factor's column
_COORDINATE, _COLUMN, _PAIR = _LINES = range(3)
_KINDS_OF_LINE = len(_LINES)

_NUMBERS = np.dtype(
    [
        ("lines_done", np.int64),  # in this sweep
        ("trials", np.int64),  # on the present line; 0 between lines
        ("depth", np.float64),  # how far the slice lies below the walker's log density
        ("left", np.float64),  # the window's ends and the trial's place, as multiples of the line
        ("right", np.float64),
        ("trial", np.float64),
        ("coordinate", np.int64),  # that the line follows through its knots, or -1 on a straight line
        ("origin", np.float64),  # the walker's rank among those knots
    ],
    align=True,
)


class SliceTarget(NamedTuple):
    geometry: Any
    wall: np.ndarray
    shape: Shape
    knots: np.ndarray  # of each coordinate's marginal law


class SliceState(NamedTuple):
    numbers: np.ndarray  # one record of _NUMBERS
    line: np.ndarray


@inline
def _spread(shape: Shape, j: int) -> float:
    dense = len(shape.factor) == len(shape.mean)
    return math.sqrt(dot(shape.factor[j], shape.factor[j])) if dense else shape.factor[0, j]


@inline
def _choose_line(target: SliceTarget, number: int, stream: np.ndarray, line: np.ndarray) -> bool:
    """Write this line of a sweep, as long as its window. False where there is no such line."""
    shape, wall, dim = target.shape, target.wall, len(line)
    j, kind = divmod(number, _KINDS_OF_LINE)
    if kind == _COORDINATE:
        return True
    # With a diagonal factor the column repeats the coordinate, so only the rare walker beyond the knots needs it.
    if (kind == _COLUMN and len(shape.factor) == 1 and uniform(stream) > _RARE) or (kind == _PAIR and len(wall) < 2):
        return False
    for k in range(dim):
        line[k] = 0.0
    if kind == _COLUMN and len(shape.factor) == 1:
        line[j] = _WINDOW * _spread(shape, j)
    elif kind == _COLUMN:
        for k in range(j, dim):
            line[k] = _WINDOW * shape.factor[k, j]
    else:
        other = (j + 1 + below(stream, dim - 1)) % dim
        length = _WINDOW * min(wall[j] * _spread(shape, j), wall[other] * _spread(shape, other))
        line[j] = length / wall[j]
        line[other] = math.copysign(length / wall[other], uniform(stream) - 0.5)
    return True


@inline
def _open_window(target: SliceTarget, chain: Chain) -> None:
    """Along a coordinate the window spans all its knots. A walker outside them stays, and waits for other lines."""
    state = chain.state.numbers[0]
    j, kind = divmod(state.lines_done, _KINDS_OF_LINE)
    state.trials = 1
    state.depth = -math.log(uniform(chain.stream))
    state.coordinate = j if kind == _COORDINATE else -1
    if kind != _COORDINATE:
        state.left = -uniform(chain.stream)
        state.right = state.left + 1.0
        return
    state.origin = rank_of(target.knots[j], chain.walker.positions[0, j])
    state.left = -state.origin
    state.right = target.knots.shape[1] - 1 - state.origin
    if state.origin == OFF_THE_KNOTS:
        state.trials = 0


@inline
def _place_trial(target: SliceTarget, chain: Chain) -> None:
    state, position = chain.state.numbers[0], chain.asked.positions[0]
    state.trial = state.left + uniform(chain.stream) * (state.right - state.left)
    chain.asked.log_hastings[0] = 0.0
    copy_into(position, chain.walker.positions[0])
    if state.coordinate < 0:
        add_scaled(position, state.trial, chain.state.line)
        return
    knots, rank = target.knots[state.coordinate], state.origin + state.trial
    position[state.coordinate] = value_at(knots, rank)
    chain.asked.log_hastings[0] = math.log(width_at(knots, rank) / width_at(knots, state.origin))


@inline
def _judge_trial(chain: Chain) -> None:
    """Move to the trial if it lies in the slice, and else shrink the window."""
    state = chain.state.numbers[0]
    if log_ratio(chain.walker, 0, chain.asked, 0) > -state.depth:
        move_to(chain.walker, 0, chain.asked, 0)
        state.trials = 0
        return
    if state.trial < 0.0:
        state.left = state.trial
    else:
        state.right = state.trial
    state.trials = 0 if state.trials == _MOST_SHRINKAGES else state.trials + 1


@lean_kernel
def _transition(target: SliceTarget, chain: Chain, trace: Trace) -> int:
    state = chain.state.numbers[0]
    line, asked = chain.state.line, chain.asked
    while True:
        if state.trials:
            _judge_trial(chain)
        while not state.trials:
            if state.lines_done == _KINDS_OF_LINE * len(line):
                state.lines_done = 0
                record(trace, chain.walker)
            if is_full(trace):
                return DONE
            if _choose_line(target, state.lines_done, chain.stream, line):
                _open_window(target, chain)
            state.lines_done += 1
        _place_trial(target, chain)
        asked.log_base[0] = place(target.geometry, asked.positions[0], asked.points[0])
        if asked.log_base[0] > -math.inf:
            return 1
        asked.energy[0] = math.inf


class Slice(Move):
    name = "slice"
    transition = staticmethod(_transition)

    def schedule(self, fitted: bool) -> Schedule:
        """A sweep costs some 10 d evaluations, so the more dimensions, the fewer sweeps a draw may take."""
        return Schedule(window=100, thin=1, max_thin=2 + 300 // (self.prior.dim + 20), min_windows=4)

    def refit(self, energy: Energy, sample: Sample, shape: Shape, stream: np.ndarray) -> None:
        self._knots = fit_knots(self.prior, sample.points, shape, stream)

    def target(self, shape: Shape) -> SliceTarget:
        return SliceTarget(self.prior.with_thickness(shape.thickness), self.prior.wall, shape, self._knots)

    def new_state(self, fitted: bool, batched: bool) -> SliceState:
        return SliceState(np.zeros(1, _NUMBERS), np.zeros(self.prior.dim))
