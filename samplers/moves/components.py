"""A mixture of Student-t laws, with a component in each lane, for the density of one point at a time.

It lives in a shape's standard coordinates. Each component has its own centre and scale matrix, so together they can
follow a bend, or a scale that changes from place to place.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import inline
from samplers._numba.lanes import Lanes, full, largest_lane, scratch, total, view
from samplers._numba.maths import exp, log

MAX_DIM = 30  # beyond it, a few thousand points no longer fit several covariances
NO_WEIGHT = -1e30  # the log weight of a lane that is not in use


class Components(NamedTuple):
    log_weights: np.ndarray  # (LANES,), each over its component's normalising constant
    chances: np.ndarray  # (LANES,): the weights
    dof: np.ndarray  # (LANES,)
    means: np.ndarray  # (d, LANES)
    inverses: np.ndarray  # (d, d, LANES): of the lower factors
    centres: np.ndarray  # (LANES, d): the means again
    columns: np.ndarray  # (LANES, d, d): of the lower factors


@inline
def log_terms(mixture: Components, x: np.ndarray, distances: np.ndarray) -> Lanes:
    """The log of each component's weighted density at x. `distances` receives their squared distances."""
    dim = len(x)
    offsets = scratch(x, MAX_DIM, 1)
    squares = full(x, 0.0)
    for j in range(dim):
        offsets[j] = x[j] - view(mixture.means, 0)[j]
        score = full(x, 0.0)
        for k in range(j + 1):
            score += view(mixture.inverses, 0)[j * dim + k] * offsets[k]
        squares += score * score
    distances[0] = squares
    dof = view(mixture.dof, 0)[0]
    return view(mixture.log_weights, 0)[0] - 0.5 * (dof + dim) * log(1.0 + squares / dof)


@inline
def log_sum(terms: Lanes) -> float:
    top = largest_lane(terms)
    return top + math.log(total(exp(terms - top)))
