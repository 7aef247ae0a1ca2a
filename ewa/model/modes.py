"""Indices at their posterior mode, for the structures where sampling them would not pay."""

import numpy as np

from ewa.model import filter as kernels
from ewa.model.scaling import Scaling
from ewa.model.structure import Past, Structure, invert

_SAMPLE = 50_000  # rows from which starting directions are taken


def index_penalty(structure: Structure) -> float:
    """-2 log prior of the indices, each N(0, 2 I/d) where it has unit variance. It tames collinear columns."""
    thetas = structure.design.thetas
    return 0.5 * thetas.shape[1] * float((thetas**2).sum())


def improve(structure: Structure, past: Past, coefficients: np.ndarray, free: np.ndarray) -> float:
    """One Gauss-Newton step on the columns `free` of the indices, with every coefficient integrated out.

    The step is shortened until the evidence grows. Leaves the structure solved, and returns its penalised deviance.
    """
    structure.lay_out(past)
    thetas, ridge, noise = structure.design.thetas, structure.ridge(), structure.noise
    (count, dim), size = thetas.shape, len(ridge)
    gram, log_det = kernels.common_system(structure.design, structure.filter, past.history.rows, coefficients)
    before = structure.integrate(gram, log_det)[2] + index_penalty(structure)
    used = np.concatenate([np.arange(size), *(size + k * dim + free for k in range(count))])
    precision = gram[np.ix_(used, used)] + np.diag(
        np.concatenate([ridge, np.full(count * len(free), 0.5 * dim * noise)])
    )
    pull = -gram[used, -1]
    pull[size:] -= 0.5 * dim * noise * thetas[:, free].ravel()
    for k, normal in enumerate((thetas @ past.scaling.covariance)[:, free]):  # hold each index's variance
        block = slice(size + k * len(free), size + (k + 1) * len(free))
        precision[block, block] += 100 * precision[block, block].trace() * np.outer(normal, normal)
    step = np.zeros(thetas.shape)
    step[:, free] = (invert(precision)[0] @ pull)[size:].reshape(count, -1)
    for length in (1.0, 0.3, 0.0):
        structure.point_at(thetas + length * step, past.scaling)
        deviance = structure.solve(past)
        if structure.index_deviance + index_penalty(structure) < before:
            break
    return deviance + index_penalty(structure)


def curved_directions(past: Past, sites: np.ndarray, fitted: np.ndarray, count: int) -> np.ndarray:
    """The directions in which a fit's residuals curve most: principal Hessian directions (Li 1992)."""
    scaling: Scaling = past.scaling
    rows, free = slice(None, None, 1 + len(fitted) // _SAMPLE), scaling.indexed
    variances, axes = np.linalg.eigh(scaling.covariance[np.ix_(free, free)])
    whitening = axes / np.sqrt(np.maximum(variances, 0) + 0.02)
    x = scaling.standardised(past.history.X.values[rows])[:, free] @ whitening
    residuals = sites[rows, 1] * (sites[rows, 0] - fitted[rows])
    curvatures, directions = np.linalg.eigh((x.T * (residuals - residuals.mean())) @ x)
    chosen = np.argsort(-np.abs(curvatures), kind="stable")[np.arange(count) % len(free)]
    thetas = np.zeros((count, len(scaling.columns)))
    thetas[:, free] = (whitening @ directions[:, chosen]).T
    return thetas
