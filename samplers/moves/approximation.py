"""A convex quadratic that stands in for an energy where a population lies. Moves steer by it, and correct for it."""

from typing import NamedTuple

import numpy as np

from samplers.losses.conjugate import survives_rounding
from samplers.losses.energy import Energy
from samplers.losses.quadratic import QuadraticLoss
from samplers.losses.rows import RowLoss
from samplers.moves.quadratic import MOST_CANCELLED
from samplers.priors.base import Prior

MAX_DIFFERENCED_DIM = 400  # a Hessian by differences takes d^2 evaluations
MAX_EXPANDED_DIM = 1000  # and its axes take d^3 operations
# The middles of a Gaussian's eighths, at a variance of 1. Evenly spread, they also find a loss's corners.
_NODES = np.array([-1.66, -0.96, -0.53, -0.17, 0.17, 0.53, 0.96, 1.66])
_CHANCES = np.full(len(_NODES), 1 / len(_NODES))
_NUMBERS_A_CALL = 2**21  # in the points that are evaluated at a time: 16 MB
_POINTS_A_PARAMETER = 3  # that a regression needs before it improves on what it corrects
_WORST_SHARE = 0.5  # of the energy's variance, that the quadratic may leave unexplained and still be worth steering by
_NEGLIGIBLE = 0.1  # a variance in nats that hardly lowers an acceptance rate


class Approximation(NamedTuple):
    """energy(x) is about constant + slope . (x - centre) + (x - centre)' hessian (x - centre)/2."""

    centre: np.ndarray
    slope: np.ndarray
    hessian: np.ndarray
    residual_variance: float
    energy_variance: float

    @classmethod
    def flat(cls, prior: Prior) -> "Approximation":
        return cls(prior.centre, np.zeros(prior.dim), np.zeros((prior.dim, prior.dim)), np.inf, np.inf)

    @property
    def is_close(self) -> bool:
        return self.residual_variance < _WORST_SHARE * self.energy_variance + _NEGLIGIBLE


def has_expansion(energy: Energy) -> bool:
    """Whether the gradient and the Hessian come from the losses' own form."""
    return all(isinstance(term.loss, RowLoss | QuadraticLoss) for term in energy.terms)


def can_approximate(prior: Prior, energy: Energy) -> bool:
    limit = MAX_EXPANDED_DIM if has_expansion(energy) else MAX_DIFFERENCED_DIM
    sloped = all(term.loss.loss.has_slope for term in energy.terms if isinstance(term.loss, RowLoss))
    return prior.sweepable and sloped and not energy.symmetric and prior.dim <= limit


def approximate(
    prior: Prior, energy: Energy, points: np.ndarray, values: np.ndarray, factor: np.ndarray
) -> Approximation | None:
    """Around equally weighted points whose energies are `values`. The columns of `factor` span their spread.

    None where that cannot be done, or the energy forbids a point that is needed.
    """
    if not can_approximate(prior, energy):
        return None
    centre = np.einsum("ij->j", points) / len(points)  # `mean` is slow along short rows
    offsets = points - centre
    if has_expansion(energy):
        with np.errstate(invalid="ignore", over="ignore"):  # a loss that overflows is caught below
            slope, hessian = _by_expansion(energy, centre, offsets)
    else:
        slope, hessian = _by_differences(prior, energy, centre, factor)
    if not (np.isfinite(hessian).all() and np.isfinite(slope).all() and np.isfinite(values).all()):
        return None
    convex = all(isinstance(term.loss, RowLoss) and term.loss.convex for term in energy.terms)
    if not convex:
        allowance = 0.0 if prior.precision is None else MOST_CANCELLED * np.diag(prior.precision)
        hessian = _convex_part(hessian + allowance, factor) - allowance
        convex = prior.precision is None or np.linalg.eigvalsh(hessian)[0] >= 0
    if not survives_rounding(prior, hessian, hessian @ centre - slope):
        return None
    return _calibrated(centre, slope, hessian, offsets, values, factor, convex)


def _by_expansion(energy: Energy, centre: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    covariance = offsets.T @ offsets / len(offsets)
    slope, hessian = np.zeros(len(centre)), np.zeros((len(centre), len(centre)))
    for term in energy.terms:
        if isinstance(term.loss, RowLoss):
            X = term.loss.columns[0]
            spreads = np.sqrt(np.abs(np.einsum("ij,ij->i", X @ covariance, X)))
            own_slope, own_hessian = term.loss.expansion(X @ centre, spreads[:, None] * _NODES, _CHANCES)
        else:
            own_slope, own_hessian = term.loss.A @ centre - term.loss.b, term.loss.A
        slope += term.rate * own_slope
        hessian += term.rate * own_hessian
    return slope, hessian


def _by_differences(
    prior: Prior, energy: Energy, centre: np.ndarray, factor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Central differences over a standard deviation, which also smooths corners, or over what the wall leaves."""
    steps = factor.T.copy()
    if len(prior.wall):
        slack = 1 - prior.wall @ np.abs(centre)
        if slack <= 0:
            return np.full(prior.dim, np.nan), np.full((prior.dim, prior.dim), np.nan)
        steps *= np.minimum(1.0, 0.49 * slack / (np.abs(steps) @ prior.wall))[:, None]  # two must fit
    first, second = np.tril_indices(prior.dim, -1)

    def both_ways(shifts: np.ndarray) -> np.ndarray:
        return energy.evaluate_many(centre + np.concatenate([shifts, -shifts])).reshape(2, -1)

    middle = energy.evaluate_many(centre[None])[0]
    with np.errstate(invalid="ignore"):
        ahead, behind = both_ways(steps) - middle
        alone = ahead + behind
        curvature = np.diag(alone)
        for pairs in np.array_split(np.arange(len(first)), 1 + 2 * len(first) * prior.dim // _NUMBERS_A_CALL):
            i, j = first[pairs], second[pairs]
            together = (both_ways(steps[i] + steps[j]) - middle).sum(axis=0)
            curvature[i, j] = curvature[j, i] = (together - alone[i] - alone[j]) / 2
        inverse = np.linalg.inv(steps)
        return inverse @ (ahead - behind) / 2, inverse @ curvature @ inverse.T


def _convex_part(hessian: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Without the directions that curve downwards, judged in the population's own units."""
    curvatures, directions = np.linalg.eigh(factor.T @ hessian @ factor)
    if curvatures[0] >= 0:
        return hessian
    roots = np.linalg.solve(factor.T, directions) * np.sqrt(np.maximum(curvatures, 0))
    return roots @ roots.T


def _calibrated(
    centre: np.ndarray,
    slope: np.ndarray,
    hessian: np.ndarray,
    offsets: np.ndarray,
    values: np.ndarray,
    factor: np.ndarray,
    convex: bool,
) -> Approximation:
    """With the slope and the Hessian's scale corrected by a regression on the points, where they are enough for one.

    What was measured at the centre differs from its mean over the population, which is what a move meets.
    """
    count, dim = offsets.shape
    bowl = 0.5 * np.einsum("ij,ij->i", offsets @ hessian, offsets)
    residuals = values - values.mean() - offsets @ slope - bowl
    residuals -= residuals.mean()
    if count >= _POINTS_A_PARAMETER * (dim + 2):
        inverse = np.linalg.inv(factor)
        design = np.column_stack([offsets @ inverse.T, bowl - bowl.mean()])
        gram = design.T @ design + np.eye(dim + 1)  # one point's worth of shrinkage keeps it invertible
        change = np.linalg.solve(gram, design.T @ residuals)
        if change[-1] > -1 and (change[-1] <= 0 or convex):  # scaling up must not deepen a downward curve
            slope = slope + change[:-1] @ inverse
            hessian = hessian * (1 + change[-1])
            residuals = (residuals - design @ change) * np.sqrt(count / (count - dim - 2))
    return Approximation(centre, slope, hessian, float(residuals.var()), float(values.var()))
