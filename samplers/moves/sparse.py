"""Proposals on the sparse sphere: add, remove, exchange or shift a coordinate.

To add is to give a zero coordinate the size t, and to scale the k others by 1 - t. The prior's ratio, the choice of
coordinate and the Jacobian together give the Hastings factor sparsity * Beta(t; 1, k) / q(t), for t drawn from q.
Here q is an equal mixture of that Beta law and of a log-uniform one, which finds small coordinates.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import implements, inline
from samplers._numba.lanes import LANES
from samplers.kernels.random import below, normal, uniform
from samplers.moves.base import Schedule, Walkers
from samplers.moves.metropolis import OUTSIDE, Cycle, Metropolis, propose
from samplers.moves.shape import Shape

# A uniform number below each of these picks the proposal; the rest shift. Adding and removing must be equally likely.
_ADD, _REMOVE, _EXCHANGE = 0.25, 0.5, 0.6
_SHORTEST_SHIFT, _SHIFT_DECADES = 0.05, 2.0  # in spreads: no one length suits both large and small coordinates
_SMALLEST_ADDED = 0.1  # in spreads: the data cannot tell a smaller coordinate from 0
_WIDEST_SPREAD = 0.03  # so that small coordinates are tried even while the cloud is wide


class SparseProposal(NamedTuple):
    sparsity: float
    spread: float
    radius: float


@implements(propose, SparseProposal)
def _propose(
    proposal: SparseProposal, walkers: Walkers, asked: Walkers, slots: np.ndarray, step: float, stream: np.ndarray
) -> int:
    tries = len(slots) // len(walkers.points)
    count = 0
    for k in range(len(slots)):
        x = asked.points[count]
        for j in range(len(x)):
            x[j] = walkers.points[k // tries, j] / proposal.radius
        log_hastings = _change(proposal, x, stream)
        for j in range(len(x)):
            x[j] *= proposal.radius
        if log_hastings == -math.inf:
            slots[k] = OUTSIDE
        else:
            asked.log_hastings[count] = log_hastings
            slots[k] = count
            count += 1
    return count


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


class SparseMetropolis(Metropolis):
    def schedule(self, fitted: bool) -> Schedule:
        """A proposal touches one coordinate, so a draw takes about one for each."""
        return Schedule(self.window(), 10 + self.prior.dim, self.max_thin())

    def first_cycle(self, fitted: bool) -> Cycle:
        return Cycle(0, LANES)

    def target(self, shape: Shape) -> SparseProposal:
        return SparseProposal(self.prior.geometry.sparsity, shape.thickness, self.prior.geometry.radius)

    def walkers(self, shape: Shape, points: np.ndarray, energy: np.ndarray, stream: np.ndarray) -> Walkers:
        """They have no positions, and the prior is part of the Hastings factors."""
        nothing = np.empty((len(points), 0))
        return Walkers(points.copy(), nothing, nothing, energy.copy(), np.zeros(len(points)), np.zeros(len(points)))
