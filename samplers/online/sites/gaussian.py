"""The product of the sites, by its mean and a square root of its covariance.

A site changes it along one direction, in O(dim^2). A root has half the digits to lose that a covariance has, so
features may be unscaled or nearly collinear.
"""

import math

import numpy as np

from samplers._numba.jit import inline, subroutine
from samplers.kernels.linalg import dot
from samplers.online.sites.products import add, add_rows, assign, clear, inner, times_vector
from samplers.online.sites.state import ANCHOR, FIRST_MEAN, IDLE_DIRECTION, MEAN, PASS_START, SIMPLEX, Law

MOST_NARROWING = 1e26  # of a variance, by one site. The root then keeps three digits along it
_MOST_ROUNDING = 1e3


@inline
def marginal(law: Law, x: np.ndarray) -> tuple[float, float]:
    """The mean and the variance of x . theta. Its white direction is left in the workspace, for `multiply`."""
    direction = law.direction
    clear(direction)
    add_rows(law.root, len(direction), x, direction)
    return dot(x[: law.dim], law.vectors[MEAN]), inner(direction, direction)


@inline
def choose_coordinate(law: Law, j: int) -> None:
    """As the direction for `multiply`."""
    assign(law.direction, 1.0, law.root[j])


@inline
def multiply(law: Law, variance: float, curvature: float, slope: float) -> float:
    """Multiply by exp(-curvature * t^2 / 2 - slope * t), where t is the last `marginal`'s distance from its mean.

    Returns how far the Gaussian has moved, in variances.
    """
    direction = law.direction
    gain = law.spare
    narrowing = 1.0 + curvature * variance
    root_narrowing = math.sqrt(narrowing)
    step = -slope / narrowing
    shrinkage = curvature / (root_narrowing * (root_narrowing + 1.0))  # (1 - the ratio of the spreads) / variance
    for j in range(law.dim):
        gain[j] = inner(law.root[j], direction)
        add(law.root[j], -shrinkage * gain[j], direction)
        law.vectors[MEAN, j] += step * gain[j]
    for j in range(law.dim, len(gain)):
        gain[j] = 0.0
    for j in range(len(law.covariance)):
        add(law.covariance[j], -curvature / narrowing * gain[j], gain)
    for still in (law.vectors[ANCHOR], law.vectors[PASS_START]):
        add(still, root_narrowing * (shrinkage * inner(still, direction) - step), direction)
    return step * step * variance * narrowing + 0.5 * math.log(narrowing) ** 2


@subroutine
def raise_to_power(law: Law, power: float) -> None:
    """As when every site is multiplied by this factor."""
    assign(law.root, 1.0 / math.sqrt(power), law.root)
    assign(law.covariance, 1.0 / power, law.covariance)
    for still in (law.vectors[ANCHOR], law.vectors[PASS_START]):
        assign(still, math.sqrt(power), still)
    law.numbers.rounding /= min(power, 1.0)
    if law.numbers.rounding > _MOST_ROUNDING:
        clear_rounding(law)


@subroutine
def clear_rounding(law: Law) -> None:
    """Put a simplex's Gaussian back on its plane, and make the covariance anew. No site corrects either."""
    if law.model.prior == SIMPLEX:
        sums = law.spare
        mean = law.vectors[MEAN]
        idle = law.prior[IDLE_DIRECTION]
        clear(sums)
        excess = -1.0
        for j in range(law.dim):
            add(law.root[j], -inner(law.root[j], idle), idle)
            add(sums, 1.0, law.root[j])
            excess += mean[j]
        for j in range(law.dim):
            add(law.root[j], -law.prior[FIRST_MEAN, j], sums)
            mean[j] -= law.prior[FIRST_MEAN, j] * excess
    for j in range(len(law.covariance)):
        times_vector(law.root, law.root.shape[1], law.root[j], law.covariance[j])
    law.numbers.rounding = 1.0
