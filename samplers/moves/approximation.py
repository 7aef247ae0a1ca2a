"""A convex quadratic that stands in for an energy where a population lies. Moves steer by it, and correct for it."""

from typing import NamedTuple

import numpy as np

from samplers.losses.conjugate import survives_rounding
from samplers.losses.energy import Energy
from samplers.losses.quadratic import QuadraticLoss
from samplers.losses.rows import RowLoss
from samplers.moves.base import Sample
from samplers.moves.differences import differences
from samplers.moves.fit import squared_lengths
from samplers.moves.quadratic import MOST_CANCELLED
from samplers.moves.target import Target
from samplers.priors.base import Prior

MAX_DIFFERENCED_DIM = 400  # a Hessian by differences takes d^2 evaluations
MAX_EXPANDED_DIM = 1000  # and its axes take d^3 operations
# The middles of a Gaussian's eighths, at a variance of 1. Evenly spread, they also find a loss's corners.
_NODES = np.array([-1.66, -0.96, -0.53, -0.17, 0.17, 0.53, 0.96, 1.66])
_RIDGE = 1e-10  # of a variance, which keeps a covariance positive definite in float64
_POINTS_A_DIMENSION = 3  # from which the points span every direction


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


def has_expansion(energy: Energy) -> bool:
    """Whether the gradient and the Hessian come from the losses' own form."""
    return all(isinstance(term.loss, RowLoss | QuadraticLoss) for term in energy.terms)


def can_approximate(target: Target) -> bool:
    prior = target.prior
    energy = target.energy
    limit = MAX_EXPANDED_DIM if has_expansion(energy) else MAX_DIFFERENCED_DIM
    sloped = all(term.loss.loss.has_slope for term in energy.terms if isinstance(term.loss, RowLoss))
    return prior.truncates_gaussians and sloped and not energy.symmetric and prior.dim <= limit


def approximate(sample: Sample) -> Approximation | None:
    """None where that cannot be done, or the energy forbids a point that is needed."""
    prior = sample.target.prior
    energy = sample.target.energy
    points = sample.points
    values = sample.energy
    if not can_approximate(sample.target):
        return None
    factor = _spanning_factor(points, prior.spread)
    centre = np.einsum("ij->j", points) / len(points)  # `mean` is slow along short rows
    if has_expansion(energy):
        with np.errstate(invalid="ignore", over="ignore"):  # a loss that overflows is caught below
            slope, hessian = mean_expansion(energy, centre, factor)
    else:
        slope, hessian = _by_differences(sample.target, centre, factor)
    if not (np.isfinite(hessian).all() and np.isfinite(slope).all() and np.isfinite(values).all()):
        return None
    if not all(isinstance(term.loss, RowLoss) and term.loss.convex for term in energy.terms):
        allowance = 0.0 if prior.precision is None else MOST_CANCELLED * np.diag(prior.precision)
        hessian = _convex_part(hessian + allowance, factor) - allowance
    if not survives_rounding(prior, hessian, hessian @ centre - slope):
        return None
    offsets = points - centre
    residuals = values - offsets @ slope - 0.5 * np.einsum("ij,ij->i", offsets @ hessian, offsets)
    return Approximation(centre, slope, hessian, float(residuals.var()), float(values.var()))


def mean_expansion(energy: Energy, centre: np.ndarray, factor: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The mean gradient and Hessian under a Gaussian with this factor; or with none, if each prediction varied by 1."""
    slope = np.zeros(len(centre))
    hessian = np.zeros((len(centre), len(centre)))
    for term in energy.terms:
        if isinstance(term.loss, RowLoss):
            X = term.loss.columns[0]
            spreads = np.ones(len(X)) if factor is None else np.sqrt(squared_lengths(X @ factor))
            own_slope, own_hessian = term.loss.expansion(X @ centre, spreads[:, None] * _NODES)
        else:
            own_slope = term.loss.A @ centre - term.loss.b
            own_hessian = term.loss.A
        slope += term.rate * own_slope
        hessian += term.rate * own_hessian
    return slope, hessian


def _spanning_factor(points: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Of the points' covariance, with a little of its diagonal, and a trace of the prior's for points that coincide."""
    covariance = np.atleast_2d(np.cov(points, rowvar=False, bias=True))
    ridge = covariance.diagonal() * (_RIDGE if len(points) > _POINTS_A_DIMENSION * len(spread) else 1.0)
    return np.linalg.cholesky(covariance + np.diag(ridge + (_RIDGE * spread) ** 2))


def _by_differences(target: Target, centre: np.ndarray, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over a standard deviation, which also smooths corners, or over what the boundary leaves."""
    shares = np.minimum(1.0, 0.49 * target.prior.clearance(centre, factor.T))  # two steps must fit
    if not (shares > 0).all():
        return np.full(len(centre), np.nan), np.full(factor.shape, np.nan)

    def heights(points: np.ndarray) -> np.ndarray:
        return target.energy.evaluate_many(points.reshape(-1, len(centre)), target.threads, lenient=True)[None]

    steps = factor.T * shares[:, None]
    (slope,), (hessian,) = differences(heights, centre[None], steps[None], heights(centre)[0])
    inverse = np.linalg.inv(steps)
    with np.errstate(invalid="ignore"):
        return inverse @ slope, inverse @ hessian @ inverse.T


def _convex_part(hessian: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Without the directions that curve downwards, judged in the population's own units."""
    curvatures, directions = np.linalg.eigh(factor.T @ hessian @ factor)
    if curvatures[0] >= 0:
        return hessian
    roots = np.linalg.solve(factor.T, directions) * np.sqrt(np.maximum(curvatures, 0))
    return roots @ roots.T
