"""Log weights: how far a change of target can go, the reweighting itself, and drawing by weight."""

import math

import numpy as np

from samplers._numba.jit import inline, kernel, lean_kernel, subroutine
from samplers._numba.lanes import LANES, full, largest_lane, total, view
from samplers._numba.maths import exp, maximum
from samplers.kernels.random import uniform

ESS_SHARE = 0.5  # of the particles: a stage of tempering ends when the ESS falls to this
_NEGLIGIBLE = 1e-9  # a change in the log weights that leaves the ESS as it is
_STEP_PRECISION = 1.002  # as a ratio; the ESS then misses its share by under 1%


@subroutine
def _weigh(log_weights: np.ndarray, change: np.ndarray, step: float) -> tuple[float, float]:
    """The log of the sum of exp(log_weights - step * change), and their effective sample size."""
    tops = full(change, -math.inf)
    for k in range(len(change) // LANES):
        tops = maximum(view(log_weights, 0)[k] - step * view(change, 0)[k], tops)
    top = largest_lane(tops)
    for i in range(len(change) // LANES * LANES, len(change)):
        top = max(top, log_weights[i] - step * change[i])
    sums = full(change, 0.0)
    squares = full(change, 0.0)
    for k in range(len(change) // LANES):
        weight = exp(view(log_weights, 0)[k] - step * view(change, 0)[k] - top)
        sums += weight
        squares += weight * weight
    mass = total(sums)
    square = total(squares)
    for i in range(len(change) // LANES * LANES, len(change)):
        single = math.exp(log_weights[i] - step * change[i] - top)
        mass += single
        square += single * single
    return top + math.log(mass), mass * mass / square


@inline
def _longest_step(log_weights: np.ndarray, excess: np.ndarray, largest: float, remaining: float, share: float) -> float:
    """Where the ESS falls to its share, by bisection on the logarithm, since the step may be 1e-300."""
    wanted = share * len(excess)
    low = min(remaining, _NEGLIGIBLE / max(largest, 1e-300))
    high = remaining
    if _weigh(log_weights, excess, low)[1] < wanted:
        return 0.0
    while high > _STEP_PRECISION * low:
        middle = math.sqrt(low) * math.sqrt(high)
        if _weigh(log_weights, excess, middle)[1] >= wanted:
            low = middle
        else:
            high = middle
    return high


@kernel
def reweight(log_weights: np.ndarray, change: np.ndarray, remaining: float, share: float) -> tuple[float, float, float]:
    """Multiply the weights by exp(-step * change), for the longest step up to `remaining` that keeps the ESS's share.

    The weights stay normalised. A change of +inf removes a particle, even at step 0. Returns the step, the log of the
    factor by which the evidence grows, and the ESS, which is 0 if no particle is left.
    """
    lowest = math.inf
    highest = -math.inf
    for i in range(len(change)):
        if change[i] < math.inf and log_weights[i] > -math.inf:
            lowest = min(lowest, change[i])
            highest = max(highest, change[i])
        else:
            log_weights[i] = -math.inf
    if lowest == math.inf:
        return 0.0, -math.inf, 0.0
    excess = np.empty(len(change))
    for i in range(len(change)):
        excess[i] = change[i] - lowest if log_weights[i] > -math.inf else 0.0
    step = remaining
    log_mass, ess = _weigh(log_weights, excess, step)
    if ess < share * len(change):
        step = _longest_step(log_weights, excess, highest - lowest, remaining, share)
        log_mass, ess = _weigh(log_weights, excess, step)
    for i in range(len(change)):
        log_weights[i] -= step * excess[i] + log_mass
    return step, log_mass - step * lowest, ess


@lean_kernel
def pick(log_weights: np.ndarray, stream: np.ndarray) -> int:
    """One position, by its normalised weight."""
    left = uniform(stream)
    start = 0
    while start + LANES < len(log_weights):
        mass = total(exp(view(log_weights, start)[0]))
        if left < mass:
            break
        left -= mass
        start += LANES
    for i in range(start, len(log_weights)):
        left -= math.exp(log_weights[i])
        if left < 0.0:
            return i
    while log_weights[start] == -math.inf:  # rounding left a little over
        start = (start + 1) % len(log_weights)
    return start


@lean_kernel
def fill_resampled(weights: np.ndarray, stream: np.ndarray, chosen: np.ndarray) -> None:
    """Systematic resampling: positions in order. A weight of 0 is never chosen."""
    mass = 0.0
    last = 0
    for i in range(len(weights)):
        mass += weights[i]
        if weights[i] > 0.0:
            last = i
    offset = uniform(stream)
    i = 0
    reached = weights[0]
    for k in range(len(chosen)):
        while reached < (k + offset) / len(chosen) * mass and i < last:
            i += 1
            reached += weights[i]
        chosen[k] = i
