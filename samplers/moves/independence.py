"""Independence Metropolis from the fitted Student-t. Proposals do not depend on the state, so they are made in bulk.

Unless the law is known to be log-concave, some proposals are *defensive*, to bound the weights in its tails. One kind
has heavy tails in all directions at once. The other has one coordinate drawn from a Cauchy law instead, since the
log of a scale or the logit of a share often has one long tail, along which the other coordinates stay as they are.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from samplers.kernels.random import new_stream, normals
from samplers.moves.base import Trace
from samplers.moves.fit import StudentFit, log_student, squared_lengths
from samplers.moves.free import FreeMove
from samplers.moves.target import Target, Walkers

_WIDE_SHARE, _WIDE_DOF = 0.07, 3.0  # few enough to cost a near-Gaussian law little, with a finite variance
_CAUCHY_SHARE, _CAUCHY_SCALE = 0.15, 2.0  # its scale is in the coordinate's own
_LARGEST_LOG = 600.0  # whose exponential is well within float64
_NUMBERS_A_BATCH = 2**16  # in the proposals that are made at once: 512 kB, which stays in the cache


class Proposals(NamedTuple):
    """Independent draws from a fit, with the log of the target's density over the proposal's."""

    points: np.ndarray
    energy: np.ndarray
    log_weights: np.ndarray


def _log_proposal(target: Target, fit: StudentFit, free: np.ndarray, white: np.ndarray) -> np.ndarray:
    """The density is that of the white coordinates."""
    squares = squared_lengths(white)
    dim = white.shape[1]
    usual = log_student(squares, fit.dof, dim)
    if fit.frame.keeps_light_tails(target):
        return usual
    wide = log_student(squares, _WIDE_DOF, dim)
    # Each coordinate's Cauchy density, over the t's for that coordinate given the others.
    scores, widths = fit.conditional_scores(white)
    others = log_student(np.maximum(squares[:, None] - scores * scores, 0.0), fit.dof, dim - 1)
    scales = _CAUCHY_SCALE * fit.spreads
    cauchy = (widths / (math.pi * scales)) / (1 + ((free - fit.mean) / scales) ** 2)
    one_far = (np.exp(np.minimum(others - wide[:, None], _LARGEST_LOG)) * cauchy) @ np.full(dim, _CAUCHY_SHARE / dim)
    return wide + np.log((1 - _WIDE_SHARE - _CAUCHY_SHARE) * np.exp(usual - wide) + _WIDE_SHARE + one_far)


def _usual_draws(fit: StudentFit, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """In free and in white coordinates."""
    return _student_draws(fit, rng.chisquare(fit.dof, count) / fit.dof, rng)


def _defensive_draws(fit: StudentFit, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The same, with the two defensive kinds among them."""
    kinds = rng.random(count)
    chi_squares = rng.chisquare(fit.dof, count) / fit.dof
    is_wide = kinds < _WIDE_SHARE
    chi_squares[is_wide] = rng.chisquare(_WIDE_DOF, is_wide.sum()) / _WIDE_DOF
    free, white = _student_draws(fit, chi_squares, rng)
    if len(rows := np.flatnonzero(~is_wide & (kinds < _WIDE_SHARE + _CAUCHY_SHARE))):
        j = rng.integers(len(fit.mean), size=len(rows))
        free[rows, j] = fit.mean[j] + _CAUCHY_SCALE * fit.spreads[j] * rng.standard_cauchy(len(rows))
        white[rows] = fit.whitened(free[rows])
    return free, white


def _student_draws(fit: StudentFit, chi_squares: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each chi-square is over its degrees of freedom. The draws are made as columns: NumPy is slow along short rows."""
    white = normals(new_stream(rng), (len(fit.mean), len(chi_squares)))
    white *= 1 / np.sqrt(chi_squares)
    return fit.coloured_columns(white).T, white.T


def propose_from(
    target: Target, fit: StudentFit, count: int, rng: np.random.Generator, walkers: Walkers | None = None
) -> Proposals:
    """The log weights are known up to a constant."""
    draw = _usual_draws if fit.frame.keeps_light_tails(target) else _defensive_draws
    free, white = draw(fit, count, rng)
    points, log_density = fit.frame.to_points(free)
    points = np.ascontiguousarray(points)  # some priors keep the draws' order by columns
    energy = target.evaluate(points, log_density > -np.inf, walkers)
    return Proposals(points, energy, log_density - _log_proposal(target, fit, free, white) - energy)


class Independence(FreeMove):
    name = "independence"
    method = "metropolis"

    def start(self, points: np.ndarray, energy: np.ndarray, rng: np.random.Generator) -> None:
        super().start(points, energy, rng)
        log_proposal = _log_proposal(self.target, self.fit, self.free, self.fit.whitened(self.free))
        self.log_weights = self.log_density - log_proposal - energy

    def step(self, rng: np.random.Generator) -> None:
        self._walk(1, 1, rng)

    def fill(self, trace: Trace, thin: int, rng: np.random.Generator) -> Iterator[int]:
        steps = trace.energy.shape[1]
        at_once = max(_NUMBERS_A_BATCH // (thin * self.points.size), 1)
        for first in range(0, steps, at_once):
            end = min(first + at_once, steps)
            trace.values[:, first:end], trace.energy[:, first:end] = self._walk(end - first, thin, rng)
            yield end

    def _walk(self, draws: int, thin: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each walker's next draws, (walkers, draws, dim), and their energies."""
        walkers = len(self.points)
        steps = draws * thin
        proposals = propose_from(self.target, self.fit, steps * walkers, rng, self.walkers)
        offered = proposals.log_weights.reshape(steps, walkers)
        beats = offered + rng.standard_exponential(offered.shape)  # a proposal is taken if this is above the state's
        accepted = np.empty(offered.shape, bool)
        present = self.log_weights.copy()
        for taken, own, log_weights in zip(accepted, beats, offered, strict=True):
            np.copyto(present, log_weights, where=np.greater(own, present, out=taken))
        # The states are numbered with the present ones first, and a walker holds the last that it accepted.
        numbers = np.arange((steps + 1) * walkers).reshape(steps + 1, walkers)
        held = np.maximum.accumulate(np.where(accepted, numbers[1:], numbers[0]))[thin - 1 :: thin].T
        points = np.concatenate([self.points, proposals.points]).take(held, axis=0)
        energy = np.concatenate([self.energy, proposals.energy])[held]
        self.points = points[:, -1].copy()
        self.energy = energy[:, -1].copy()
        self.log_weights = present
        self.acceptance = np.count_nonzero(accepted) / accepted.size
        return points, energy
