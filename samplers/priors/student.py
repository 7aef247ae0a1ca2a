"""Independent Student-t coordinates. A free coordinate z stands for scale * sinh(z), and so has light tails."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers._numba.jit import implements, inline
from samplers._numba.lanes import LANES, LaneArray, Lanes, full, store_first, view, where
from samplers._numba.maths import exp, log, log_add_exp, minimum, sin_cos_pi
from samplers.checks import as_positive, as_positive_array
from samplers.kernels.random import normal_lanes, uniform, uniforms
from samplers.priors.base import Prior, fill_draws
from samplers.priors.lines import NO_PARTNER, accepts, advance, open_line, rise, sweep, try_offers

_FURTHEST = 300.0  # the largest |z|, whose sinh can still be squared
_FEWEST_DOF = 0.2  # under which draws pass that
_MOST_DOF = 1e8  # beyond it, rounding spoils the draws
_LARGE_EFFECT = 1e3  # up to which a loss that is a function is searched, however small the scale
_NARROW = 0.2  # a scale, over the loss's own width, at which most draws from the prior are accepted
_FEWEST_REDRAWS = 0.04  # of a coefficient in a sweep. They then take a fifth of its time
_USUAL_REDRAWS = 3.0  # several, since only half of them come from the side that suits the coefficient
_MOST_REDRAWS = 8.0  # of the few large coefficients among many narrow ones, which then cost little and mix slowest


class StudentGeometry(NamedTuple):
    scale: np.ndarray
    dof: float
    log_peak: float  # the log density of the standard law at 0


@inline
def _standard_draws(dof: float, generator: LaneArray) -> Lanes:
    """By Bailey's (1994) polar method."""
    radius = math.sqrt(dof * abs(exp(log(uniforms(generator)) * (-2.0 / dof)) - 1.0))
    return radius * sin_cos_pi(2.0 * uniforms(generator) - 1.0)[1]


@implements(fill_draws, StudentGeometry)
def _fill_draws(student: StudentGeometry, stream: np.ndarray, rows: np.ndarray) -> None:
    for start in range(0, rows.size, LANES):
        store_first(view(rows, start), rows.size - start, _standard_draws(student.dof, view(stream, 0)))
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            rows[i, j] *= student.scale[j]


@inline
def _log_density(student: StudentGeometry, j: int, x: Lanes) -> Lanes:
    squares = minimum(x * x * (1.0 / (student.dof * student.scale[j] ** 2)), 1e300)
    return student.log_peak - math.log(student.scale[j]) - 0.5 * (student.dof + 1) * log(1.0 + squares)


@inline
def _redraw(student: StudentGeometry, model: Any, j: int, x: LaneArray, generator: LaneArray) -> None:
    """From the prior or from the loss's own Gaussian, with equal chances. So a coefficient goes in or out at once."""
    old = x[j]
    zero = full(x, 0.0)
    slope, curvature = open_line(model, zero, j, zero + 1.0, j, zero)
    width = 1.0 / math.sqrt(curvature)
    by_loss = old + width * (normal_lanes(generator) - slope * width)
    new = where(uniforms(generator) < 0.5, student.scale[j] * _standard_draws(student.dof, generator), by_loss)
    risen, new_slope = rise(model, new - old)
    log_peak = -log(width * math.sqrt(2.0 * math.pi))
    there = (new - old) / width + slope * width
    back = (old - new) / width + new_slope * width
    # The log of each proposal's density over the prior's, but for their common factor of a half.
    forwards = log_add_exp(zero, log_peak - 0.5 * there * there - _log_density(student, j, new))
    backwards = log_add_exp(zero, log_peak - 0.5 * back * back - _log_density(student, j, old))
    accepted = accepts(backwards - forwards - risen, generator)
    advance(model, where(accepted, new - old, 0.0), where(accepted, risen, 0.0))
    x[j] = where(accepted, new, old)


@inline
def _redraws(student: StudentGeometry, model: Any, j: int) -> float:
    """How many x_j gets in a sweep, on average. Draws from the prior nearly serve one that the loss hardly sees."""
    if student.scale[j] > _NARROW * model.widths[j]:
        return _USUAL_REDRAWS
    return min(_FEWEST_REDRAWS * math.exp(0.5 * model.pulls[j] ** 2), _MOST_REDRAWS)  # by its likelihood ratio


@inline
def _trade(student: StudentGeometry, model: Any, j: int, k: int, x: LaneArray, stream: np.ndarray) -> None:
    """Exchange x_j with its partner x_k, or move a random amount from the one to the other."""
    generator = view(stream, 0)
    zero = full(x, 0.0)
    other = -model.signs[j]
    curvature = open_line(model, zero, j, zero + 1.0, k, zero + other)[1]
    t = -other * x[k] - x[j] if uniform(stream) < 0.5 else normal_lanes(generator) / math.sqrt(curvature)
    risen = rise(model, t)[0]
    log_ratio = _log_density(student, j, x[j] + t) - _log_density(student, j, x[j])
    log_ratio += _log_density(student, k, x[k] + other * t) - _log_density(student, k, x[k])
    accepted = accepts(log_ratio - risen, generator)
    t = where(accepted, t, 0.0)
    advance(model, t, where(accepted, risen, 0.0))
    x[j] = x[j] + t
    x[k] = x[k] + other * t


@implements(sweep, StudentGeometry)
def _sweep(student: StudentGeometry, model: Any, block: np.ndarray, stream: np.ndarray) -> None:
    for j in range(len(block)):
        view(model.offers, 0)[j] = student.scale[j] * _standard_draws(student.dof, view(stream, 0))
    for j in range(len(block)):
        view(model.allowances, 0)[j] = -log(uniforms(view(stream, 0)))
    try_offers(model, block)
    for j in range(len(block)):
        for _ in range(int(_redraws(student, model, j) + uniform(stream))):
            _redraw(student, model, j, view(block, 0), view(stream, 0))
        if model.partners[j] != NO_PARTNER:
            _trade(student, model, j, model.partners[j], view(block, 0), stream)


class StudentT(Prior):
    """Student's t law with independent coordinates, centred at 0.

    Its density is proportional to::

        prod_j (1 + (x_j / scale_j)**2 / dof)**(-(dof + 1) / 2)

    With `dof=3` and a small scale it is the sparsity prior of Dalalyan and Tsybakov (2012), whose density
    `(tau^2 + x^2)^-2` has `scale = tau / sqrt(3)`.

    Parameters
    ----------
    dim : int
        The number of coordinates.
    scale : float or array_like
        Shape (dim,). One scale above 0, or one for each coordinate.
    dof : float, default 3.0
        The degrees of freedom, from 0.2 to 1e8.

    Attributes
    ----------
    scale : ndarray
        Shape (dim,). Each coordinate's scale.
    dof : float
        The degrees of freedom.

    Examples
    --------
    >>> float(np.median(abs(StudentT(5, scale=2.0, dof=1).sample(100_000, rng=0))).round(1))
    2.0
    """

    symmetric = has_sweep = needs_sweep = True

    def __init__(self, dim: int, scale: ArrayLike, dof: float = 3.0) -> None:
        super().__init__(dim)
        scales = scale if np.ndim(scale) else np.full(self.dim, as_positive("scale", scale))
        self.scale = as_positive_array("scale", scales, (self.dim,))
        self.dof = as_positive("dof", dof)
        if not _FEWEST_DOF <= self.dof <= _MOST_DOF:
            raise ValueError(f"dof must lie between {_FEWEST_DOF} and {_MOST_DOF:g}, not {dof}")
        log_peak = math.lgamma((self.dof + 1) / 2) - math.lgamma(self.dof / 2) - 0.5 * math.log(self.dof * math.pi)
        self.geometry = StudentGeometry(self.scale.copy(), self.dof, log_peak)
        self.far_modes = math.asinh(_LARGE_EFFECT / self.scale.min())
        self.spread = np.maximum(self.scale, 1.0)  # its tails allow effects of this size under any scale

    def arguments(self) -> dict[str, Any]:
        scale = float(self.scale[0]) if (self.scale == self.scale[0]).all() else self.scale
        return {"dim": self.dim, "scale": scale, "dof": self.dof}

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.isfinite(points).all(axis=-1)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return -0.5 * (self.dof + 1) * np.log1p((points / self.scale) ** 2 / self.dof).sum(axis=-1)

    def to_points(self, free: np.ndarray, tuning: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inside = (np.abs(free) < _FURTHEST).all(axis=1)
        scores = np.sinh(free if inside.all() else np.where(inside[:, None], free, 0.0))
        squares = scores * scores
        log_densities = (
            0.5 * (np.log1p(squares) - (self.dof + 1) * np.log1p(squares / self.dof)) + self.geometry.log_peak
        )
        return self.scale * scores, np.where(inside, log_densities.sum(axis=1), -np.inf)

    def to_free(
        self, points: np.ndarray, tuning: np.ndarray, rng: np.random.Generator, *, retune: bool = False
    ) -> np.ndarray:
        return np.arcsinh(points / self.scale)

    def pull_back(self, free: np.ndarray, tuning: np.ndarray, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        scores = points / self.scale
        slopes = np.cosh(free)
        return slopes * (self.scale * gradients + (self.dof + 1) * scores / (self.dof + scores**2)) - scores / slopes
