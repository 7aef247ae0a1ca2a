"""The Gaussian posterior of a quadratic energy under a Gaussian prior, and when a Gram matrix may stand for rows.

Forming X'X squares the condition number, and loses what tells nearly collinear columns apart. So the rows and the prior
are reduced together by a QR factorisation.
"""

from typing import Any, NamedTuple

import numpy as np

from samplers.kernels.random import new_stream, normals
from samplers.losses.energy import Energy
from samplers.losses.quadratic import QuadraticLoss
from samplers.losses.rows import RowLoss
from samplers.priors.base import Prior

_MAX_DIM = 4096  # up to which a dense d x d matrix is affordable: 128 MB
_SINGULAR = 1e-7  # the share of a column that the others leave unexplained: the root of what rounding leaves in A
_ROUNDING_BUDGET = 0.01  # nats, if every rounding of a Gram matrix fell the same way


class GaussianLaw(NamedTuple):
    mean: np.ndarray
    root: np.ndarray  # the covariance is root' root
    log_evidence: float

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.mean + normals(new_stream(rng), (count, len(self.mean))) @ self.root


def is_quadratic(energy: Energy) -> bool:
    return all(
        isinstance(loss, QuadraticLoss) or (isinstance(loss, RowLoss) and loss.is_squared and loss.dim <= _MAX_DIM)
        for loss, *_ in energy.terms
    )


def conjugate_law(prior: Prior, energy: Energy) -> GaussianLaw | None:
    """None unless the prior is Gaussian, or flat, and the energy quadratic."""
    if prior.precision is None or not is_quadratic(energy):
        return None
    if not prior.proper:
        return _under_flat_prior(prior, energy)
    dim = prior.dim
    equations = [np.column_stack([np.eye(dim), prior.centre]) / prior.spread[:, None]]
    A = np.zeros((dim, dim))
    b = np.zeros(dim)
    for loss, rate, *_ in energy.terms:
        if isinstance(loss, RowLoss):
            equations.insert(0, loss.shortest[:, :-1] * np.sqrt(2 * rate * loss.shortest[:, -1:]))
        else:
            A = A + rate * loss.A
            b = b + rate * loss.b
    reduced: Any = np.linalg.qr(np.vstack(equations), mode="r")
    reduced *= np.copysign(1.0, reduced.diagonal())[:, None]  # LAPACK's signs are arbitrary
    # With x = whitening @ z, the rows and the prior alone give z a unit covariance.
    whitening = np.linalg.inv(reduced[:dim, :dim])
    try:
        lower = np.linalg.cholesky(np.eye(dim) + whitening.T @ A @ whitening)
    except np.linalg.LinAlgError:
        raise ValueError("rate * A + the prior's precision is not positive definite: no such law exists") from None
    inverse = np.linalg.inv(lower)
    root = inverse @ whitening.T
    mean = (inverse @ (reduced[:dim, dim] + b @ whitening)) @ root
    log_volume = np.log(whitening.diagonal() / lower.diagonal() / prior.spread).sum()
    log_peak = prior.log_density(mean) - energy.evaluate_many(mean[None])[0]
    return GaussianLaw(mean, root, float(log_peak + log_volume))


def _under_flat_prior(prior: Prior, energy: Energy) -> GaussianLaw | None:
    """Of one loss. None if it is flat in some direction, or too nearly so to tell."""
    (loss, rate, *_), *others = energy.terms
    if isinstance(loss, RowLoss):
        reduced: Any = np.linalg.qr(loss.shortest[:, :-1] * np.sqrt(2 * rate * loss.shortest[:, -1:]), mode="r")
        upper = reduced[: prior.dim, :-1]
        pulled = reduced[: prior.dim, -1]
    else:
        try:
            upper = np.linalg.cholesky(rate * loss.A).T
        except np.linalg.LinAlgError:
            return None
        pulled = np.linalg.solve(upper.T, rate * loss.b)
    if others or len(upper) < prior.dim or not (np.abs(upper.diagonal()) > _SINGULAR * np.abs(upper).max(axis=0)).all():
        return None
    root = np.linalg.inv(upper).T
    return GaussianLaw(pulled @ root, root, np.nan)


def gram_form(prior: Prior, energy: Energy) -> QuadraticLoss | None:
    """The energy as one `QuadraticLoss`, if it is quadratic, and its rows lose nothing in their Gram matrix."""
    if not is_quadratic(energy):
        return None
    A = np.zeros((prior.dim, prior.dim))
    b = np.zeros(prior.dim)
    constant = 0.0
    for loss, rate, *_ in energy.terms:
        own = loss.gram if isinstance(loss, RowLoss) else loss
        A = A + rate * own.A
        b = b + rate * own.b
        constant = constant + rate * own.constant
    has_rows = any(isinstance(loss, RowLoss) for loss, *_ in energy.terms)
    return None if has_rows and not survives_rounding(prior, A, b) else QuadraticLoss.unchecked(A, b, constant)


def survives_rounding(prior: Prior, A: np.ndarray, b: np.ndarray) -> bool:
    """Whether float64's error in the gradient A x - b hardly tilts exp(-x'Ax/2 + b'x) * prior across its own width."""
    lengths = np.sqrt(np.abs(A.diagonal()))
    precision = A + np.diag(prior.spread**-2.0)
    try:
        inverse = np.linalg.inv(np.linalg.cholesky(precision))
    except np.linalg.LinAlgError:
        return False
    widths = np.sqrt((inverse**2).sum(axis=0))
    sizes = np.abs((inverse @ (b + prior.centre / prior.spread**2)) @ inverse) + widths
    sizes = sizes if prior.reach is None else np.minimum(sizes, prior.reach)
    return bool(np.finfo(float).eps * (lengths * (lengths @ sizes) + np.abs(b)) @ widths < _ROUNDING_BUDGET)
