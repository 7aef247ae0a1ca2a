"""The variational Gaussian of a convex risk, by Newton's method on its mean gradient and Hessian (Opper and Archambeau
2009). Each row's mean is a quadrature in one dimension, so this takes a tenth of the time of a search for the mode.
"""

import numpy as np

from samplers.moves.approximation import mean_expansion
from samplers.moves.fit import StudentFit
from samplers.moves.target import Frame, Target

_MOST_ITERATIONS = 12  # it takes a few where it converges at all
_WIDER = 10.0  # than a uniform prior is the Gaussian that stands for it. That only keeps the mean in range
_CONVERGED = 0.1  # the squared length of a step in standard deviations. The next one would be about its square


def variational_fit(target: Target) -> StudentFit | None:
    """It ignores a boundary. None if it does not converge."""
    prior = target.prior
    assert prior.linear_map is not None
    precision = (_WIDER * prior.spread) ** -2.0 if prior.precision is None else prior.precision
    mean = prior.centre
    factor = None
    for _ in range(_MOST_ITERATIONS):
        with np.errstate(all="ignore"):
            slope, hessian = mean_expansion(target.energy, mean, factor)
        try:
            root = np.linalg.inv(np.linalg.cholesky(hessian + np.diag(precision))).T
        except np.linalg.LinAlgError:
            return None
        step = (slope + precision * (mean - prior.centre)) @ root
        if not np.isfinite(step).all():
            return None
        mean = mean - root @ step
        is_converged = factor is not None and step @ step < _CONVERGED
        factor = root
        if is_converged:
            tuning, scales = prior.linear_map
            return StudentFit(Frame(prior, tuning), (mean - prior.centre) / scales, factor / scales[:, None])
    return None
