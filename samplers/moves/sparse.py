"""Proposals on the sparse sphere: add, remove, shift or exchange a coordinate.

To add is to give a zero coordinate the size t, and to scale the k others by 1 - t. The prior's ratio, the choice of
coordinate and the Jacobian together give the Hastings factor SPARSITY * Beta(t; 1, k) / q(t), for t drawn from q.
"""

import math

import numpy as np

from samplers.kernels.jit import inline, lean_kernel
from samplers.kernels.random import below, normal, uniform
from samplers.priors.geometry import SPARSITY


@lean_kernel
def propose_sparse(x: np.ndarray, spread: float, stream: np.ndarray) -> float:
    """Change x in place, and return the log Hastings factor: -inf for a proposal that cannot be made."""
    size = 0
    for value in x:
        size += value != 0.0
    smallest, choice = 0.1 * min(spread, 0.03), uniform(stream)
    if choice < 0.25:
        if size == len(x):
            return -math.inf
        u = uniform(stream)
        t = 1.0 - u ** (1.0 / size) if uniform(stream) < 0.5 else smallest**u
        _resize(x, _pick(x, False, below(stream, len(x) - size)), math.copysign(t, uniform(stream) - 0.5))
        return _log_birth(t, size, smallest) if 0.0 < t < 1.0 else -math.inf
    j = _pick(x, True, below(stream, size))
    old = abs(x[j])
    if choice >= 0.5 and (choice < 0.6 or size == 1):
        other = below(stream, len(x))
        # Exchanging j with itself tries the other sign.
        x[j], x[other] = x[other], math.copysign(old, uniform(stream) - 0.5)
        return 0.0
    if size == 1 or old >= 1.0:
        return -math.inf
    if choice < 0.5:
        _resize(x, j, 0.0)
        return -_log_birth(old, size - 1, smallest)
    new = x[j] + spread * 10.0 ** (2.0 * uniform(stream) - 1.3) * normal(stream)
    if not 0.0 < abs(new) < 1.0:
        return -math.inf
    _resize(x, j, new)
    return (size - 2) * (math.log1p(-abs(new)) - math.log1p(-old))


@inline
def _log_birth(t: float, size: int, smallest: float) -> float:
    beta = size * (1.0 - t) ** (size - 1)
    log_uniform = -1.0 / (t * math.log(smallest)) if t >= smallest else 0.0
    return math.log(SPARSITY * beta / (0.5 * beta + 0.5 * log_uniform))


@inline
def _pick(x: np.ndarray, active: bool, rank: int) -> int:
    for j in range(len(x)):
        if (x[j] != 0.0) == active:
            if rank == 0:
                return j
            rank -= 1
    return 0


@inline
def _resize(x: np.ndarray, j: int, value: float) -> None:
    """Set x[j], and scale the others back onto the sphere."""
    x[j], rest = 0.0, 0.0
    for other in x:
        rest += abs(other)
    for k in range(len(x)):
        x[k] *= (1.0 - abs(value)) / rest
    x[j] = value
