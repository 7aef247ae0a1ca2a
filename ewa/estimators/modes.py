"""Indices at their posterior mode, for the structures where sampling them would not pay."""

import numpy as np

from ewa.estimators.filter import RESPONSE, WEIGHT, common_system
from ewa.estimators.structure import Past, Structure, invert

_SAMPLE = 50_000  # rows from which starting directions are taken
_STEP_LENGTHS = (1.0, 0.3, 0.0)  # tried in turn; each costs a pass over the rows
_HOLD = 100  # times the data's whole precision, against a change in an index's variance, which counts for nothing
_WHITENING_FLOOR = 0.02  # added to each variance, so that nearly collinear columns do not dominate a direction


def _prior_precision(dim: int) -> float:
    """Of each weight of an index of unit variance, which is N(0, 2 I/d). It tames collinear columns."""
    return 0.5 * dim


def _index_penalty(structure: Structure) -> float:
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
    before = structure.integrate(gram, log_det)[2] + _index_penalty(structure)
    step = _newton_step(structure, gram, past.scaling.covariance, free)
    for length in _STEP_LENGTHS:
        structure.point_at(thetas + length * step, past.scaling)
        deviance = structure.solve(past)
        if structure.index_deviance + _index_penalty(structure) < before:
            break
    return deviance + _index_penalty(structure)


def _newton_step(structure: Structure, gram: np.ndarray, covariance: np.ndarray, free: np.ndarray) -> np.ndarray:
    """A ridge regression on the features and the tangents, of which the tangents' part is the step."""
    thetas, ridge = structure.design.thetas, structure.ridge()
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
    step = np.zeros(thetas.shape)
    step[:, free] = (invert(precision)[0] @ pull)[size:].reshape(indices, -1)
    return step


def curved_directions(past: Past, sites: np.ndarray, fitted: np.ndarray, count: int) -> np.ndarray:
    """The directions in which a fit's residuals curve most: principal Hessian directions (Li 1992)."""
    scaling = past.scaling
    free = scaling.indexed
    rows = slice(None, None, 1 + len(fitted) // _SAMPLE)
    variances, axes = np.linalg.eigh(scaling.covariance[np.ix_(free, free)])
    whitening = axes / np.sqrt(np.maximum(variances, 0) + _WHITENING_FLOOR)
    x = scaling.standardised(past.history.X[rows])[:, free] @ whitening
    residuals = sites[rows, WEIGHT] * (sites[rows, RESPONSE] - fitted[rows])
    curvatures, directions = np.linalg.eigh((x.T * (residuals - residuals.mean())) @ x)
    chosen = np.argsort(-np.abs(curvatures), kind="stable")[np.arange(count) % len(free)]
    thetas = np.zeros((count, len(scaling.x.columns)))
    thetas[:, free] = (whitening @ directions[:, chosen]).T
    return thetas
