"""Whether a move that steers by one bell reaches all of a law, judged from points that follow that law."""

import math

import numpy as np

from samplers.losses.energy import Energy
from samplers.moves.base import Move, Sample
from samplers.moves.mixture import can_mix
from samplers.moves.shape import Shape, folded
from samplers.moves.student import StudentMetropolis
from samplers.priors.base import Prior

_STICKY = math.log(20)  # a log weight this far above the median holds a walker for twenty times as many proposals
_OUTLYING = 5.0  # standard deviations of the log weights
_QUARTILES_APART = 1.1  # standard deviations, under the exponential law, which has the heaviest log-concave tail
_MOST_KURTOSIS = 4.2  # five standard errors above a Gaussian's 3, for the 400 independent draws of a window
_JUDGED_POINTS = 100  # fewer do not give the quartiles


def may_be_rough(prior: Prior, energy: Energy) -> bool:
    """A log-concave law has one mode and light tails. A sparse prior has moves of its own."""
    return prior.connected and not prior.sparse and not (prior.log_concave and energy.convex)


def covers(move: Move, sample: Sample, shape: Shape, stream: np.ndarray) -> bool:
    """False if the tails are heavy or if the proposal is far too thin at some point."""
    if has_heavy_tails(folded(sample.points, shape.axis)):
        return False
    proposer = move if move.weighs_points else StudentMetropolis(move.prior)
    walkers = proposer.walkers(shape, sample.points, sample.energy, stream.copy())
    log_weights = walkers.log_base - walkers.energy
    low, median = np.quantile(log_weights, [0.16, 0.5])
    usual = 0.0 if can_mix(move.prior) else _OUTLYING * (median - low)  # in many dimensions they always vary widely
    return bool(log_weights.max() - median < _STICKY + usual)


def has_long_axis_tails(prior: Prior, sample: Sample, shape: Shape, stream: np.ndarray) -> bool:
    """Whether one coordinate goes far out alone. An elliptical proposal hardly follows it there, whatever its dof.

    Its chains then have no draws in that tail, so the weights that `covers` reads do not show it.
    """
    positions = prior.lift(folded(sample.points, shape.axis), shape.thickness, stream.copy())
    squares = (positions - positions.mean(axis=0)) ** 2
    return bool(((squares**2).mean(axis=0) > _MOST_KURTOSIS * squares.mean(axis=0) ** 2).any())


def has_heavy_tails(points: np.ndarray) -> bool:
    """A log-concave law has at most the mass exp(1 - t) beyond t standard deviations (Lovasz and Vempala 2007)."""
    if len(points) < _JUDGED_POINTS:
        return False
    lowest, lower, median, upper, highest = np.sort(points, axis=0)[np.arange(5) * (len(points) - 1) // 4]
    furthest = np.maximum(highest - median, median - lowest)
    return bool((furthest > (1 + math.log(points.size)) * (upper - lower) / _QUARTILES_APART).any())
