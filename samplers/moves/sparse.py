"""Proposals on the sparse sphere: add, remove, exchange or shift a coordinate.

To add is to give a zero coordinate the size t, and to scale the k others by 1 - t. The prior's ratio, the choice of
coordinate and the Jacobian together give the Hastings factor sparsity * Beta(t; 1, k) / q(t), for t drawn from q.
Here q is an equal mixture of that Beta law and of a log-uniform one, which finds small coordinates.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import inline, lean_kernel
from samplers.kernels.random import below, new_stream, normal, uniform
from samplers.moves.base import ProposingMove, Sample
from samplers.moves.target import Target

# A uniform number below each of these picks the proposal; the rest shift. Adding and removing must be equally likely.
_ADD = 0.25
_REMOVE = 0.5
_EXCHANGE = 0.6
_SHORTEST_SHIFT, _SHIFT_DECADES = 0.05, 2.0  # in spreads: no one length suits both large and small coordinates
_SMALLEST_ADDED = 0.1  # in spreads: the data cannot tell a smaller coordinate from 0
_WIDEST_SPREAD = 0.03  # so that small coordinates are tried even while the cloud is wide


class SparseProposal(NamedTuple):
    sparsity: float
    spread: float  # of a coordinate that is in use, on the unit sphere


@lean_kernel
def _propose(proposal: SparseProposal, points: np.ndarray, stream: np.ndarray, log_hastings: np.ndarray) -> None:
    for i in range(len(points)):
        log_hastings[i] = _change(proposal, points[i], stream)


@inline
def _change(proposal: SparseProposal, x: np.ndarray, stream: np.ndarray) -> float:
    """Change x in place on the unit sphere, and return the log Hastings factor: -inf if no change can be made."""
    size = 0
    for j in range(len(x)):
        size += x[j] != 0.0
    choice = uniform(stream)
    if choice < _ADD:
        return _add(proposal, x, size, stream)
    j = _pick(x, True, below(stream, size))
    old = abs(x[j])
    if choice >= _REMOVE and (choice < _EXCHANGE or size == 1):
        other = below(stream, len(x))
        x[j] = x[other]
        x[other] = math.copysign(old, uniform(stream) - 0.5)  # exchanging j with itself tries the other sign
        return 0.0
    if size == 1 or old >= 1.0:
        return -math.inf
    if choice < _REMOVE:
        _resize(x, j, 0.0)
        return -_log_adding(proposal, old, size - 1)
    length = proposal.spread * _SHORTEST_SHIFT * 10.0 ** (_SHIFT_DECADES * uniform(stream))
    new = x[j] + length * normal(stream)
    if not 0.0 < abs(new) < 1.0:
        return -math.inf
    _resize(x, j, new)
    return (size - 2) * (math.log1p(-abs(new)) - math.log1p(-old))


@inline
def _add(proposal: SparseProposal, x: np.ndarray, size: int, stream: np.ndarray) -> float:
    if size == len(x):
        return -math.inf
    u = uniform(stream)
    t = 1.0 - u ** (1.0 / size) if uniform(stream) < 0.5 else _smallest(proposal) ** u
    if not 0.0 < t < 1.0:
        return -math.inf
    _resize(x, _pick(x, False, below(stream, len(x) - size)), math.copysign(t, uniform(stream) - 0.5))
    return _log_adding(proposal, t, size)


@inline
def _smallest(proposal: SparseProposal) -> float:
    return _SMALLEST_ADDED * min(proposal.spread, _WIDEST_SPREAD)


@inline
def _log_adding(proposal: SparseProposal, t: float, size: int) -> float:
    smallest = _smallest(proposal)
    beta = size * (1.0 - t) ** (size - 1.0)
    log_uniform = -1.0 / (t * math.log(smallest)) if t >= smallest else 0.0
    return math.log(proposal.sparsity * beta / (0.5 * beta + 0.5 * log_uniform))


@inline
def _pick(x: np.ndarray, active: bool, rank: int) -> int:
    """The position of the coordinate with this rank among those that are in use, or among those that are not."""
    for j in range(len(x)):
        if (x[j] != 0.0) == active:
            if rank == 0:
                return j
            rank -= 1
    return 0


@inline
def _resize(x: np.ndarray, j: int, value: float) -> None:
    """Set x[j], and scale the others back onto the sphere."""
    x[j] = 0.0
    rest = 0.0
    for k in range(len(x)):
        rest += abs(x[k])
    factor = (1.0 - abs(value)) / rest
    for k in range(len(x)):
        x[k] *= factor
    x[j] = value


class SparseMetropolis(ProposingMove):
    name = "sparse"
    method = "metropolis"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        dim = target.prior.dim
        self._radius = target.prior.arguments()["radius"]
        self.thin = 10 + dim
        self.max_thin = min(200 + 30 * dim, 5000)  # a proposal touches one coordinate
        self._proposal = SparseProposal(target.prior.arguments().get("sparsity", 1.0), _WIDEST_SPREAD)

    def tune(self, sample: Sample, rng: np.random.Generator) -> None:
        variance = (sample.points / self._radius).var(axis=0).sum() / np.count_nonzero(sample.points, axis=1).mean()
        self._proposal = self._proposal._replace(spread=math.sqrt(variance / 2) or self._proposal.spread / 10)

    def propose(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The prior is part of the Hastings factors."""
        proposals = points / self._radius
        log_hastings = np.empty(len(points))
        _propose(self._proposal, proposals, new_stream(rng), log_hastings)
        return proposals * self._radius, log_hastings
