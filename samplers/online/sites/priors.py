"""The priors that sites can carry, as the kernels see them."""

import math

import numpy as np

from samplers._numba.lanes import LANES
from samplers.online.sites import state as layout
from samplers.priors.ball import WeightedL1Ball
from samplers.priors.base import Prior
from samplers.priors.box import Box
from samplers.priors.gaussian import Gaussian
from samplers.priors.l2_ball import L2Ball
from samplers.priors.simplex import Simplex

_KINDS = {
    Gaussian: layout.GAUSSIAN,
    Box: layout.BOX,
    Simplex: layout.SIMPLEX,
    WeightedL1Ball: layout.L1_BALL,
    L2Ball: layout.L2_BALL,
}
_BEYOND_SIMPLEX = 4.0  # bounds a quadrature. The other coordinates' walls keep each under 1, and none may count twice


def has_sites(prior: Prior) -> bool:
    return prior.log_concave and (isinstance(prior.merged, tuple(_KINDS)) or _is_by_coordinate(prior))


def _is_by_coordinate(prior: Prior) -> bool:
    """Whether each coordinate has a Gaussian law or an interval of its own."""
    return all(isinstance(leaf, Gaussian | Box) for _, leaf in prior.leaves())


def described(prior: Prior) -> tuple[int, np.ndarray]:
    """Its kind, and the vectors that `state.py` lists."""
    prior = prior.merged
    padded = np.zeros((layout.PRIOR_VECTORS, -(-prior.dim // LANES) * LANES))
    padded[layout.LOW], padded[layout.HIGH] = -np.inf, np.inf
    vectors = padded[:, : prior.dim]
    vectors[layout.FIRST_MEAN] = prior.centre
    vectors[layout.FIRST_SPREAD] = prior.spread
    if _is_by_coordinate(prior):
        for span, leaf in prior.leaves():
            if isinstance(leaf, Gaussian):
                vectors[layout.PRECISION, span] = leaf.precision
            else:
                vectors[[layout.LOW, layout.HIGH], span] = leaf.bounds
    elif isinstance(prior, Simplex):
        vectors[layout.LOW] = 0.0
        vectors[layout.HIGH] = _BEYOND_SIMPLEX
        vectors[layout.POWER] = prior.concentration - 1
        vectors[layout.FIRST_SPREAD] = np.sqrt(prior.centre / (prior.concentration.sum() + 1))
        vectors[layout.IDLE_DIRECTION] = np.sqrt(prior.centre)
    else:
        assert prior.reach is not None
        vectors[layout.LOW], vectors[layout.HIGH] = -prior.reach, prior.reach
        vectors[layout.NORM_WEIGHTS] = prior.reach ** (-2.0 if isinstance(prior, L2Ball) else -1.0)
    kinds = (kind for parent, kind in _KINDS.items() if isinstance(prior, parent))
    return next(kinds, layout.BOX), padded  # Gaussian blocks beside boxes are a box with some sides open


def log_normaliser(prior: Prior) -> float:
    """The log integral of exp(prior.log_density). A simplex's is over all its coordinates but the last."""
    return sum(_log_normaliser(leaf) for _, leaf in prior.leaves())


def _log_normaliser(prior: Prior) -> float:
    if isinstance(prior, Gaussian):
        return float(np.log(prior.spread * math.sqrt(2 * math.pi)).sum())
    if isinstance(prior, Box):
        return float(np.log(prior.high - prior.low).sum())
    if isinstance(prior, Simplex):
        return sum(map(math.lgamma, prior.concentration)) - math.lgamma(prior.concentration.sum())
    if isinstance(prior, L2Ball):
        return prior.dim * math.log(prior.radius * math.sqrt(math.pi)) - math.lgamma(prior.dim / 2 + 1)
    assert prior.reach is not None
    return float(np.log(2 * prior.reach).sum()) - math.lgamma(prior.dim + 1)
