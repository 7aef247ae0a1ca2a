"""The prior's sites, one for each coordinate.

A Gaussian prior is its own site, and needs attention only when a discount or a new rate has scaled it with the rows.
The walls of a box or a simplex are factors of one coordinate each, and so is a Gaussian block beside a box.
A ball is no product, but it acts on each coordinate
nearly as a price on the norm does, exp(-price * norm). The price is set so that the norm, taken as Gaussian, has the
mean that the wall leaves it, and one more site narrows the law across the wall.
"""

import math

import numpy as np

from samplers._numba.jit import inline, subroutine
from samplers._numba.lanes import LANES, total, view
from samplers._numba.maths import exp, log
from samplers.online.sites.gaussian import choose_coordinate, clear_rounding, marginal, multiply
from samplers.online.sites.products import add, assign, clear, inner
from samplers.online.sites.state import (
    ANCHOR,
    BOX,
    FIRST_MEAN,
    FIRST_SPREAD,
    GAUSSIAN,
    HIGH,
    L1_BALL,
    L2_BALL,
    LOW,
    MEAN,
    NORM_DIRECTION,
    NORM_WEIGHTS,
    POWER,
    PRECISION,
    PRIOR_CENTRE,
    PRIOR_CURVATURE,
    PRIOR_SLOPE,
    SIMPLEX,
    SLOPES,
    Law,
)

_TOLERANCE = 4e-4  # variances by which a refit would move the Gaussian, under which it is left out: 0.02 of a spread
_PRICE_TOLERANCE = 1e-2  # the same for the norm, whose spread before the wall cuts it is far more than the law's
_MOST_SWEEPS = 50  # in one call. Two or three serve after an ordinary row
_DEPTH = 12.5  # nats under the peak, to which a coordinate's tilted law is integrated: five standard deviations
_MOST_NARROWING = 1e8  # of the norm's variance, by the site across a ball's wall
# Of a coordinate's variance by one refit. A wall that needs more gets it from the next sweep. After an outlier, walls
# that share a corner would otherwise narrow each other until the root has no digits left.
_NARROWING_A_SWEEP = 100.0
_CLEAR = 6.0  # standard deviations from a wall, at which it has no effect
_TAIL = 5.0  # standard deviations, beyond which the normal hazard comes from its continued fraction
_LEGENDRE, _LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(LANES)


@subroutine
def extremes(law: Law, x: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest x . theta within any prior but a Gaussian. An open side makes them infinite."""
    kind = law.model.prior
    low = law.prior[LOW]
    high = law.prior[HIGH]
    lowest, highest = (x[0], x[0]) if kind == SIMPLEX else (0.0, 0.0)
    for j in range(law.dim):
        if kind == BOX:
            if x[j] != 0.0:  # which times an open side would be NaN
                lowest += min(x[j] * low[j], x[j] * high[j])
                highest += max(x[j] * low[j], x[j] * high[j])
        elif kind == SIMPLEX:
            lowest = min(lowest, x[j])
            highest = max(highest, x[j])
        else:
            highest = max(highest, abs(x[j]) * high[j]) if kind == L1_BALL else math.hypot(highest, x[j] * high[j])
            lowest = -highest
    return lowest, highest


@subroutine
def start_at_prior(law: Law) -> None:
    """Make the Gaussian that of the prior's own moments, with no row's site in it."""
    vectors = law.vectors
    numbers = law.numbers
    kind = law.model.prior
    mean = law.prior[FIRST_MEAN]
    spread = law.prior[FIRST_SPREAD]
    clear(law.root)
    clear(vectors[ANCHOR:])
    assign(vectors[MEAN], 1.0, mean)
    assign(vectors[PRIOR_CENTRE], 1.0, mean)
    for j in range(law.dim):
        law.root[j, j] = spread[j]
        vectors[PRIOR_CURVATURE, j] = law.prior[PRECISION, j] or spread[j] ** -2.0
        if kind == SIMPLEX:  # Gamma variables given their sum, which cancels a slope that all share
            vectors[PRIOR_SLOPE, j] = -(law.prior[POWER, j] + 1.0) / mean[j]
    clear_rounding(law)
    numbers.norm_price = 0.0
    if kind == L1_BALL:
        numbers.norm_price = law.dim + 1.0
    elif kind == L2_BALL:
        numbers.norm_price = 0.5 * law.dim + 1.0
    numbers.norm_centre = numbers.norm_curvature = 0.0


@inline
def scale_prior_sites(law: Law, factor: float) -> None:
    assign(law.vectors[PRIOR_CURVATURE], factor, law.vectors[PRIOR_CURVATURE])
    assign(law.vectors[PRIOR_SLOPE], factor, law.vectors[PRIOR_SLOPE])
    law.numbers.norm_price *= factor
    law.numbers.norm_curvature *= factor


@subroutine
def refit_prior_sites(law: Law) -> float:
    """Those that are off, until none is. Returns how far the Gaussian has moved, in variances."""
    if law.model.prior == GAUSSIAN:
        return _restore_gaussian(law)
    all_moved = 0.0
    for _ in range(_MOST_SWEEPS):
        moved, norm, noise = _sweep(law)
        all_moved += moved
        repriced = _reprice(law, norm, noise) if law.model.prior >= L1_BALL else 0.0
        if moved < law.dim * _TOLERANCE and repriced < _PRICE_TOLERANCE:
            break
    return all_moved


@inline
def _restore_gaussian(law: Law) -> float:
    moved = 0.0
    for j in range(law.dim):
        curvature = law.prior[PRECISION, j] - law.vectors[PRIOR_CURVATURE, j]
        if curvature != 0.0:
            slope = curvature * (law.vectors[MEAN, j] - law.prior[FIRST_MEAN, j])
            variance = inner(law.root[j], law.root[j])
            if (slope * slope + 0.5 * curvature * curvature * variance) * variance > _TOLERANCE / math.sqrt(law.dim):
                choose_coordinate(law, j)
                moved += multiply(law, variance, curvature, slope)
                law.vectors[PRIOR_CURVATURE, j] = law.prior[PRECISION, j]
    return moved


@inline
def _run_to_depth(slope: float, precision: float) -> float:
    """How far an energy with this slope, at least 0, and this curvature takes to rise by _DEPTH."""
    return 2.0 * _DEPTH / (slope + math.sqrt(slope * slope + 2.0 * precision * _DEPTH))


@subroutine
def _on_interval(precision: float, slope: float, low: float, high: float, power: float) -> tuple[float, float, float]:
    """The log mass, the mean and the variance of exp(-precision * t^2 / 2 - slope * t) * (t - low)^power."""
    if power == 0.0:
        peak = min(max(-slope / (precision + 1e-300), low), high)
        rise = precision * peak + slope
        left = _run_to_depth(max(-rise, 0.0), precision)
        right = _run_to_depth(max(rise, 0.0), precision)
    else:
        at_low = precision * low + slope
        root = math.sqrt(at_low * at_low + 4.0 * precision * power)
        height = min(2.0 * power / (at_low + root) if at_low > 0.0 else (root - at_low) / (2.0 * precision), high - low)
        peak = low + height
        rise = precision * peak + slope
        left = _run_to_depth(0.0, precision + power / (height * height))
        share = _DEPTH / power
        right = min(_run_to_depth(0.0, precision), height * (share + math.sqrt(share * share + 2.0 * share)))
    left = min(left, peak - low)
    right = min(right, high - peak)
    t = 0.5 * (right - left) + 0.5 * (right + left) * view(_LEGENDRE, 0)[0]
    energy = (0.5 * precision * t + rise) * t
    if power != 0.0:
        energy -= power * log(1.0 + t * (1.0 / (peak - low)))
    density = view(_LEGENDRE_WEIGHTS, 0)[0] * exp(-energy)
    mass = total(density)
    mean = total(density * t) / mass
    log_mass = math.log(mass * (right + left)) - (0.5 * precision * peak + slope) * peak
    return log_mass, peak + mean, total(density * (t - mean) * (t - mean)) / mass


@inline
def _tilted_in_l1_ball(
    precision: float, slope: float, at: float, reach: float, price: float
) -> tuple[float, float, float, float, float]:
    """As `_tilted`, for the size |x| and its price."""
    at_zero = slope - precision * at
    log_above, above, above_variance = _on_interval(precision, price + at_zero, 0.0, reach, 0.0)
    log_below, below, below_variance = _on_interval(precision, price - at_zero, 0.0, reach, 0.0)
    share = 1.0 / (1.0 + math.exp(min(log_below - log_above, 700.0)))  # of the mass, above 0
    of_above = share * above_variance
    of_below = (1.0 - share) * below_variance
    both = share * (1.0 - share)
    variance = of_above + of_below + both * (above + below) ** 2
    size_variance = of_above + of_below + both * (above - below) ** 2
    gradient = (of_above - of_below + both * (above + below) * (above - below)) / variance
    offset = share * above - (1.0 - share) * below - at
    size = share * above + (1.0 - share) * below
    return offset, variance, size, gradient, max(size_variance - gradient * gradient * variance, 0.0)


@inline
def _gaussian_slope(law: Law, j: int) -> float:
    """Of the energy of coordinate j's Gaussian factor, at the law's mean. It is 0 where there is none."""
    return law.prior[PRECISION, j] * (law.vectors[MEAN, j] - law.prior[FIRST_MEAN, j])


@inline
def _tilted(law: Law, j: int, precision: float, slope: float) -> tuple[float, float, float, float, float]:
    """Coordinate j under its cavity and its factor: its mean's offset from the Gaussian's, and its variance.

    In a ball, also its part of the norm: the mean, the slope of its regression on x, and the variance about that.
    """
    at = law.vectors[MEAN, j]
    weight = law.prior[NORM_WEIGHTS, j]
    price = law.numbers.norm_price * weight
    low = law.prior[LOW, j]
    high = law.prior[HIGH, j]
    if law.model.prior == L1_BALL:
        offset, variance, size, gradient, noise = _tilted_in_l1_ball(precision, slope, at, high, price)
        return offset, variance, weight * size, weight * gradient, weight * weight * noise
    precision = precision + 2.0 * price + law.prior[PRECISION, j]
    slope = slope + 2.0 * price * at + _gaussian_slope(law, j)
    _, offset, variance = _on_interval(precision, slope, low - at, high - at, law.prior[POWER, j])
    mean = at + offset
    return offset, variance, weight * (mean * mean + variance), 2.0 * weight * mean, 2.0 * (weight * variance) ** 2


@subroutine
def _sweep(law: Law) -> tuple[float, float, float]:
    """Over the coordinates. Returns the Gaussian's move; and a ball's norm, as its mean and its variance about a
    linear function, whose gradient is left as the workspace's slopes.
    """
    vectors = law.vectors
    gradient = law.work[SLOPES]
    moved = norm = noise = effect = 0.0
    clear(gradient)
    for j in range(law.dim):
        mean = vectors[MEAN, j]
        variance = inner(law.root[j], law.root[j])
        curvature = vectors[PRIOR_CURVATURE, j]
        slope = vectors[PRIOR_SLOPE, j] + curvature * (mean - vectors[PRIOR_CENTRE, j])
        cavity_precision = max(1.0 / variance - curvature, 0.0)
        offset, tilted_variance, part, gradient[j], part_noise = _tilted(law, j, cavity_precision, -slope)
        norm += part - gradient[j] * (mean + offset)
        noise += part_noise
        if offset * offset / variance + 0.5 * (tilted_variance / variance - 1.0) ** 2 > _TOLERANCE:
            precision = min(max(1.0 / tilted_variance, cavity_precision), _NARROWING_A_SWEEP / variance)
            more_curvature = max(precision - 1.0 / variance, -curvature)
            choose_coordinate(law, j)
            moved += multiply(law, variance, more_curvature, -precision * offset)
            curvature = curvature + more_curvature
            variance = 1.0 / precision
            slope += (curvature - precision) * offset
            vectors[PRIOR_CENTRE, j] = vectors[MEAN, j]
            vectors[PRIOR_CURVATURE, j] = curvature
            vectors[PRIOR_SLOPE, j] = slope
        slope -= _gaussian_slope(law, j)  # what is left of the site stands for a wall
        curvature -= law.prior[PRECISION, j]
        effect += (slope * slope + 0.5 * curvature * curvature * variance) * variance
    law.numbers.wall_effect = effect
    return moved, norm, noise


@inline
def _cut_normal(wall: float) -> tuple[float, float]:
    """How far the mean of a standard normal falls when it is kept under this wall, and its variance then."""
    if wall > _CLEAR:
        return 0.0, 1.0
    if wall > -_TAIL:
        hazard = math.sqrt(2.0 / math.pi) * math.exp(-0.5 * wall * wall) / math.erfc(-wall / math.sqrt(2.0))
        return hazard, 1.0 - hazard * (hazard + wall)
    rest = 0.0
    for term in range(12, 1, -1):
        rest = term / (rest - wall)
    gap = 1.0 / (rest - wall)
    return gap - wall, gap * (rest - gap)


@subroutine
def _reprice(law: Law, constant: float, noise: float) -> float:
    """The norm is constant + gradient . x + noise. Returns the change of the price, in variances of the norm."""
    numbers = law.numbers
    direction = law.vectors[NORM_DIRECTION]
    if numbers.norm_curvature > 0.0:
        mean, variance = marginal(law, direction)
        curvature = min(numbers.norm_curvature, (1.0 - 1.0 / _MOST_NARROWING**1.5) / variance)
        multiply(law, variance, -curvature, -curvature * (mean - numbers.norm_centre))
    assign(direction, 1.0, law.work[SLOPES, : len(direction)])
    mean, variance = marginal(law, direction)
    spread = math.sqrt(variance + noise)
    fall, narrower = _cut_normal((1.0 - constant - mean) / spread - numbers.norm_price * spread)
    change = fall / spread - numbers.norm_price
    across_wall = (1.0 / max(narrower, 1.0 / _MOST_NARROWING) - 1.0) / (spread * spread)
    curvature = across_wall / (1.0 + across_wall * noise)
    if change != 0.0 or curvature != 0.0:
        multiply(law, variance, curvature, change * (1.0 + curvature * variance))
        add(law.vectors[PRIOR_SLOPE], change, direction)
    numbers.norm_price += change
    numbers.norm_centre = mean - change * variance
    numbers.norm_curvature = curvature
    numbers.wall_effect += fall * fall + 0.5 * (1.0 - narrower) ** 2
    return (change * spread) ** 2
