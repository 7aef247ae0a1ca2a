"""Indices at their posterior mode."""

import numpy as np
from scipy.linalg import lapack

from ewa.model.full_passes import common_system, deviations
from ewa.model.structure import Past, Structure, factor, invert

_SAMPLE = 50_000  # rows from which starting directions are taken
_STEP_LENGTHS = (1.0, 0.3, 0.0)  # tried in turn; each costs a pass over the rows
_HOLD = 100  # times the data's whole precision, against a change in an index's variance, which counts for nothing
_WHITENING_FLOOR = 0.02  # added to each variance, so that nearly collinear columns do not dominate a direction


def _prior_precision(dim: int) -> float:
    """Of each weight of an index of unit variance, which is N(0, 2 I/d). It tames collinear columns."""
    return 0.5 * dim


def index_penalty(structure: Structure) -> float:
    """-2 log prior of the indices."""
    thetas = structure.design.thetas
    return _prior_precision(thetas.shape[1]) * float((thetas**2).sum())


def improve(structure: Structure, past: Past, coefficients: np.ndarray, free: np.ndarray) -> float:
    """One Gauss-Newton step on the columns `free` of the indices, with every coefficient integrated out.

    The step is shortened until the evidence grows. Leaves the structure solved, and returns its penalised deviance.
    """
    structure.lay_out(past)
    thetas = structure.design.thetas
    gram, log_det = common_system(structure.design, structure.filter, past.history.lists, coefficients)
    before = structure.integrate(gram, log_det)[2] + index_penalty(structure)
    precision, pull = newton_system(structure, gram, past.scaling.covariance, free)
    step = np.zeros(thetas.shape)
    step[:, free] = lapack.dpotrs(factor(precision), pull, lower=True)[0][len(structure.mean) :].reshape(len(step), -1)
    for length in _STEP_LENGTHS:
        structure.point_at(thetas + length * step, past.scaling)
        deviance = structure.solve(past)
        if structure.index_deviance + index_penalty(structure) < before:
            break
    return deviance + index_penalty(structure)


def newton_system(
    structure: Structure, gram: np.ndarray, covariance: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The normal equations of a ridge regression on the features and the tangents, whose tangents' part is the step."""
    thetas = structure.design.thetas
    ridge = structure.ridge
    indices, dim = thetas.shape
    size = len(ridge)
    index_ridge = _prior_precision(dim) * structure.noise
    used = np.concatenate([np.arange(size), *(size + k * dim + free for k in range(indices))])
    precision = gram[np.ix_(used, used)] + np.diag(np.append(ridge, np.full(indices * len(free), index_ridge)))
    pull = -gram[used, -1]
    pull[size:] -= index_ridge * thetas[:, free].ravel()
    for k, normal in enumerate((thetas @ covariance)[:, free]):
        block = slice(size + k * len(free), size + (k + 1) * len(free))
        precision[block, block] += _HOLD * precision[block, block].trace() * np.outer(normal, normal)
    return precision, pull


def precision_root(structure: Structure, past: Past) -> np.ndarray:
    """The lower factor of a solved single index's precision, over the columns that can enter it (Laplace's method)."""
    lists = past.history.lists
    size = len(structure.mean)
    coefficients = deviations(structure.design, structure.filter, lists).coefficients
    gram = common_system(structure.design, structure.filter, lists, coefficients)[0]
    precision = newton_system(structure, gram, past.scaling.covariance, past.scaling.indexed)[0]
    return factor(precision)[size:, size:] / np.sqrt(structure.noise)  # with the coefficients integrated out


def feature_cost(past: Past) -> float:
    """The deviance that a feature of a sparse index must earn, for its choice and for its weight (extended BIC)."""
    return 2 * np.log(len(past.scaling.indexed)) + np.log(past.rows)


def pruned(structure: Structure, past: Past) -> np.ndarray:
    """A solved single index, less the features that do not earn their cost. They go one by one, the weakest first."""
    indexed = past.scaling.indexed
    root = precision_root(structure, past)
    weights = structure.design.thetas[0, indexed]
    covariance = invert(root @ root.T)[0]
    kept = np.ones(len(indexed), bool)
    while kept.sum() > 1:
        gains = np.where(kept, weights**2 / np.maximum(covariance.diagonal(), 1e-300), np.inf)
        weakest = int(gains.argmin())
        if gains[weakest] > feature_cost(past):
            break
        column = covariance[weakest] / covariance[weakest, weakest]
        weights = weights - column * weights[weakest]
        covariance -= np.outer(column, covariance[weakest])
        kept[weakest] = False
    theta = np.zeros(structure.design.thetas.shape)
    theta[0, indexed[kept]] = weights[kept]
    return theta


def curved_directions(past: Past, pulls: np.ndarray, count: int) -> np.ndarray:
    """The directions in which a fit's residuals curve most: principal Hessian directions (Li 1992)."""
    scaling = past.scaling
    free = scaling.indexed
    rows = slice(None, None, 1 + len(pulls) // _SAMPLE)
    variances, axes = np.linalg.eigh(scaling.covariance[np.ix_(free, free)])
    whitening = axes / np.sqrt(np.maximum(variances, 0) + _WHITENING_FLOOR)
    x = scaling.standardised(past.history.X[rows])[:, free] @ whitening
    residuals = pulls[rows]
    curvatures, directions = np.linalg.eigh((x.T * (residuals - residuals.mean())) @ x)
    chosen = np.argsort(-np.abs(curvatures), kind="stable")[np.arange(count) % len(free)]
    thetas = np.zeros((count, len(scaling.x.columns)))
    thetas[:, free] = (whitening @ directions[:, chosen]).T
    return thetas
