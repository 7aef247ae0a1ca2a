"""Each coordinate's marginal law, as knots between which it is uniform. Every gap has the same mass.

The knots are the draws' quantiles, and a ladder whose rungs grow apart by a constant factor until they pass the prior.
So a draw from it is often in a spike, and now and then far in a tail.
"""

import numpy as np

from samplers._numba.jit import inline
from samplers.moves.shape import Shape, folded, spreads
from samplers.priors.base import Prior

_QUANTILES = np.linspace(0, 1, 41)
_RUNGS = 10  # on either side, so a third of the mass is the ladder's
_FIRST_RUNG, _LAST_RUNG = 2.0, 8.0  # in the law's standard deviations, and in the prior's
OFF_THE_KNOTS = -1.0


def fit_knots(prior: Prior, points: np.ndarray, shape: Shape, stream: np.ndarray) -> np.ndarray:
    """(d, knots), ascending, for the positions of equally weighted points."""
    positions = prior.lift(folded(points, shape.axis), shape.thickness, stream)
    middle = np.median(positions, axis=0)
    nearest = _FIRST_RUNG * spreads(shape)
    furthest = np.maximum(_LAST_RUNG * prior.spread, prior.far_modes)
    ladder = np.geomspace(nearest, furthest + np.abs(middle - prior.centre) + nearest, _RUNGS)
    knots = np.vstack([middle - ladder, np.quantile(positions, _QUANTILES, axis=0), middle + ladder])
    return np.ascontiguousarray(np.sort(knots, axis=0).T)


@inline
def rank_of(knots: np.ndarray, x: float) -> float:
    """The number of gaps below x, with the fraction of its own."""
    gap = -1
    for knot in knots:
        gap += knot <= x
    if not 0 <= gap < len(knots) - 1:
        return OFF_THE_KNOTS
    return gap + min((x - knots[gap]) / (knots[gap + 1] - knots[gap]), 1.0 - 1e-12)


@inline
def width_at(knots: np.ndarray, rank: float) -> float:
    """The gap's, which is inversely proportional to the density."""
    gap = min(int(rank), len(knots) - 2)
    return knots[gap + 1] - knots[gap]


@inline
def value_at(knots: np.ndarray, rank: float) -> float:
    gap = min(int(rank), len(knots) - 2)
    return knots[gap] + (rank - gap) * (knots[gap + 1] - knots[gap])
