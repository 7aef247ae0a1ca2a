"""Laws whose means and standard deviations are known, by a formula or by quadrature, for the study of verdicts.

Each energy is written once, on the last axis of an array, for NumPy or JAX. Numba compiles the same lines for one
point. A wide Gaussian prior is cancelled inside the energy where the law has none of its own.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np

from samplers import Box, Flat, Gaussian, GibbsPosterior, L1Ball, L2Ball, from_jax


class Law(NamedTuple):
    name: str
    easy: bool
    prior: Any
    energy: Callable  # of an array module, giving the function of x
    mean: np.ndarray
    sd: np.ndarray
    log_evidence: float
    own_energy: Callable | None = None  # without the prior that is cancelled, if there is one
    has_gradient: bool = False  # by JAX

    def posterior(self) -> GibbsPosterior:
        return GibbsPosterior(self.prior, (_differentiated if self.has_gradient else _compiled)(self.energy))


@cache
def _compiled(energy: Callable) -> Callable:
    return numba.njit(energy(np))


@cache
def _differentiated(energy: Callable) -> Callable:
    import jax.numpy as jnp

    return from_jax(energy(jnp))


def _moments(points: np.ndarray, energy: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean, the standard deviation, and the log of the integral of exp(-energy), on a grid."""
    weights = np.exp(energy.min() - energy)
    mean = weights @ points / weights.sum()
    sd = np.sqrt(weights @ (points - mean) ** 2 / weights.sum())
    return mean, sd, math.log(weights.sum() * cell) - energy.min()


def _log_gaussian_volume(scale: np.ndarray) -> float:
    return float(np.log(math.sqrt(2 * math.pi) * scale).sum())


def _log_ball_volume(dim: int, radius: float) -> float:
    return dim * math.log(2 * radius) - math.lgamma(dim + 1)


def _free(name: str, easy: bool, scale: np.ndarray, energy: Callable, mean, sd, log_integral: float) -> Law:
    """The law exp(-energy) itself, under a Gaussian prior that is cancelled."""

    def cancelled(xp):
        own = energy(xp) if xp is not np else numba.extending.register_jitable(energy(np))
        return lambda x: own(x) - 0.5 * ((x / scale) ** 2).sum(-1)

    zeros = np.zeros(len(scale))
    log_evidence = log_integral - _log_gaussian_volume(scale)
    return Law(name, easy, Gaussian(zeros, scale), cancelled, zeros + mean, zeros + sd, log_evidence, energy)


def _product(name: str, easy: bool, scale: float, energy: Callable, centres: np.ndarray, reach: float) -> Law:
    """Independent coordinates. `energy(xp)` takes x and the centres, and does not sum."""
    line, cell = np.linspace(-reach, reach, 400_001, retstep=True)
    known = {centre: _moments(line, energy(np)(line, centre), cell) for centre in set(centres)}
    mean, sd, log_integrals = np.transpose([known[centre] for centre in centres])

    def summed(xp):
        each = energy(xp) if xp is not np else numba.extending.register_jitable(energy(np))
        return lambda x: each(x, centres).sum(-1)

    return _free(name, easy, np.full(len(centres), scale), summed, mean, sd, log_integrals.sum())


def _in_a_diamond(name: str, radius: float, energy: Callable) -> Law:
    """On the l1 ball in two dimensions, which is a square on its corner."""
    line = ((np.arange(700) + 0.5) / 350 - 1) * radius
    u, v = (axis.ravel() for axis in np.meshgrid(line, line))
    points = np.column_stack([u + v, u - v]) / 2
    return Law(name, True, L1Ball(2, radius), energy, *_moments(points, energy(np)(points), 1 / len(points)))


def _only_first_spread(law: Law) -> Law:
    """Where the other coordinates' variances come from so far in the tails that exact draws miss them too."""
    return law._replace(sd=np.where(np.arange(len(law.sd)), np.nan, law.sd))


def gaussian(dim: int) -> Law:
    """Successive coordinates have the correlation 0.9."""
    rho = 0.9

    def energy(xp):
        return lambda x: (
            0.5 * (x[..., 0] - 1) ** 2 + 0.5 * ((x[..., 1:] - 1 - rho * (x[..., :-1] - 1)) ** 2).sum(-1) / (1 - rho**2)
        )

    log_integral = _log_gaussian_volume(np.array([1.0] + [math.sqrt(1 - rho**2)] * (dim - 1)))
    return _free(f"Gaussian, d = {dim}", True, np.full(dim, 3.0), energy, 1.0, 1.0, log_integral)


def logistic() -> Law:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 2))
    a, b = np.ascontiguousarray(X.T * np.sign(X @ [1.5, -1.0] + rng.logistic(size=30)))
    return _in_a_diamond(
        "Logistic, d = 2", 10.0, lambda xp: lambda x: xp.logaddexp(0.0, -x[..., :1] * a - x[..., 1:] * b).sum(-1)
    )


def boundary() -> Law:
    return _in_a_diamond(
        "Boundary, d = 2", 1.0, lambda xp: lambda x: 20 * ((x[..., 0] - 1) ** 2 + (x[..., 1] - 0.5) ** 2)
    )


def spikes() -> Law:
    """Independent Beta(0.5, 20.5) coordinates, whose density is infinite at 0."""
    dim, (a, b) = 3, (0.5, 20.5)

    def energy(xp):
        return lambda x: ((1 - a) * xp.log(x) + (1 - b) * xp.log1p(-x)).sum(-1)

    mean, log_evidence = np.full(dim, a / (a + b)), dim * (math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b))
    sd = np.sqrt(mean * (1 - mean) / (a + b + 1))
    return Law("Spikes, d = 3", False, Box(np.zeros(dim), 1.0), energy, mean, sd, log_evidence)


def vertex() -> Law:
    """Near its vertex the ball is a cone: rate * (1 - x0) is Gamma(d), and the rest is uniform on a ball given that."""
    dim, rate = 6, 200.0
    mean, sd = np.zeros(dim), np.full(dim, math.sqrt(2) / rate)
    mean[0], sd[0] = 1 - dim / rate, math.sqrt(dim) / rate
    log_evidence = (dim - 1) * math.log(2) - dim * math.log(rate) - _log_ball_volume(dim, 1.0)
    return Law("Vertex, d = 6", True, L1Ball(dim), lambda xp: lambda x: rate * (1 - x[..., 0]), mean, sd, log_evidence)


def laplace() -> Law:
    return _product("Laplace, d = 10", True, 4.0, lambda xp: lambda x, c: xp.abs(x - c), np.ones(10), 40.0)


def skewed() -> Law:
    """The logarithm of a Gamma(2)."""
    return _product("Skewed, d = 5", True, 3.0, lambda xp: lambda x, c: xp.exp(x) - c * x, np.full(5, 2.0), 30.0)


def student() -> Law:
    def energy(xp):
        return lambda x, c: 3.5 * xp.log1p((x - c) ** 2 / 6)

    return _product("Student-t(6), d = 5", False, 5.0, energy, np.zeros(5), 2000.0)


def borderline(dim: int) -> Law:
    """The sparsity prior of Dalalyan and Tsybakov on an orthogonal design. x0 is large half of the time."""

    def energy(xp):
        return lambda x, c: 50 * (x - c) ** 2 + 2 * xp.log(0.003**2 + x**2)

    return _only_first_spread(_product(f"Borderline, d = {dim}", False, 1.0, energy, np.eye(dim)[0] * 0.58, 2.0))


def banana(bend: float, dim: int) -> Law:
    """Haario, Saksman and Tamminen (1999)."""

    def energy(xp):
        return lambda x: (
            x[..., 0] ** 2 / 200
            + 0.5 * (x[..., 1] - bend * (x[..., 0] ** 2 - 100)) ** 2
            + 0.5 * (x[..., 2:] ** 2).sum(-1)
        )

    sd = np.array([10, math.sqrt(1 + 2e4 * bend**2)] + [1] * (dim - 2))
    log_integral = _log_gaussian_volume(np.array([10.0] + [1] * (dim - 1)))
    scale = np.array([10.0, 50.0] + [3] * (dim - 2))
    return _free(f"Banana {bend}, d = {dim}", False, scale, energy, 0.0, sd, log_integral)


def funnel(width: float, dim: int) -> Law:
    """Neal (2003): the first coordinate, of this width, is the log variance of the others."""

    def energy(xp):
        return lambda x: (
            0.5 * ((x[..., 0] / width) ** 2 + (dim - 1) * x[..., 0] + xp.exp(-x[..., 0]) * (x[..., 1:] ** 2).sum(-1))
        )

    sd = np.array([width] + [math.exp(width**2 / 4)] * (dim - 1))
    log_integral = _log_gaussian_volume(np.array([width] + [1] * (dim - 1)))
    law = _free(f"Funnel {width:g}, d = {dim}", False, 3 * sd, energy, 0.0, sd, log_integral)
    return _only_first_spread(law) if width > 1 else law


def eight_schools() -> Law:
    """Rubin (1981), centred: x is the mean, the log of the spread tau, and the effects. tau is half Cauchy."""
    y, s = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

    def energy(xp):
        def of(x):
            misfit = ((x[..., 2:] - x[..., :1]) * xp.exp(-x[..., 1:2])) ** 2 + ((y - x[..., 2:]) / s) ** 2
            return x[..., 0] ** 2 / 50 + xp.log1p(xp.exp(2 * x[..., 1]) / 25) + 7 * x[..., 1] + 0.5 * misfit.sum(-1)

        return of

    mu, log_tau = (axis.reshape(-1, 1) for axis in np.meshgrid(np.arange(-25, 35, 0.1), np.arange(-20, 7, 0.05)))
    tau2 = np.exp(2 * log_tau)
    shrunk = tau2 / (tau2 + s**2)
    rows = 0.5 * ((y - mu) ** 2 / (tau2 + s**2) - np.log(2 * math.pi * (1 - shrunk)))
    marginal = (mu**2 / 50 + np.log1p(tau2 / 25) - log_tau)[:, 0] + rows.sum(axis=1)
    mean, sd, log_integral = _moments(np.hstack([mu, log_tau, mu + shrunk * (y - mu)]), marginal, 0.1 * 0.05)
    sd[2:] = np.sqrt(sd[2:] ** 2 + _moments(shrunk * s**2, marginal, 1.0)[0])
    return _free("Eight schools", False, np.array([5.0, 3] + [10] * 8), energy, mean, sd, log_integral)


def two_modes(name: str, dim: int, share: float, widths: tuple[float, float]) -> Law:
    """Round Gaussians at 0.5 and at -0.5 in every coordinate, inside a ball. `share` is the first one's mass."""
    one, two = widths

    def energy(xp):
        return lambda x: (
            -xp.logaddexp(
                math.log(share / one**dim) - 0.5 * ((x - 0.5) ** 2).sum(-1) / one**2,
                math.log((1 - share) / two**dim) - 0.5 * ((x + 0.5) ** 2).sum(-1) / two**2,
            )
        )

    mean, radius = share - 0.5, dim / 2 + 1
    sd = math.sqrt(0.25 + share * one**2 + (1 - share) * two**2 - mean**2)
    log_evidence = _log_gaussian_volume(np.ones(dim)) - _log_ball_volume(dim, radius)
    return Law(name, False, L1Ball(dim, radius), energy, np.full(dim, mean), np.full(dim, sd), log_evidence)


@cache
def laws() -> dict[str, Law]:
    found = [
        *(gaussian(10), gaussian(60), logistic(), boundary(), vertex(), laplace(), skewed()),
        *(
            student(),
            spikes(),
            borderline(4),
            banana(0.03, 2),
            banana(0.1, 8),
            funnel(1.0, 5),
            funnel(3.0, 10),
        ),
        eight_schools(),
        two_modes("Modes of 15% and 85%, d = 3", 3, 0.15, (0.08, 0.08)),
        two_modes("A narrow mode, d = 4", 4, 0.5, (0.03, 0.1)),
    ]
    return {law.name: law for law in found}


def _under(prior: Any, law: Law) -> Law:
    """The same law under a uniform prior that holds all its mass."""
    name = f"{law.name}, {type(prior).__name__}"
    return law._replace(name=name, prior=prior, energy=law.own_energy or law.energy, log_evidence=math.nan)


def far_modes(dim: int) -> Law:
    """One of 30% around 0, and one twice as wide that is 40 of its own widths away in every coordinate."""

    def energy(xp):
        return lambda x: (
            -xp.logaddexp(
                math.log(0.3) - 0.5 * (x**2).sum(-1), math.log(0.7 / 2**dim) - 0.5 * ((x - 80) ** 2).sum(-1) / 4
            )
        )

    sd = math.sqrt(0.3 + 0.7 * 4 + 0.21 * 80**2)
    return Law(f"Far modes, d = {dim}", False, None, energy, np.full(dim, 56.0), np.full(dim, sd), math.nan)


@cache
def laws_under_other_priors() -> dict[str, Law]:
    """For chains alone. The bounded priors are a hundred times as wide as the laws, or more."""
    hard = [law for law in laws().values() if not (law.easy or law.name.startswith(("Borderline", "Eight", "Spikes")))]
    found = [_under(Flat(len(law.mean)), law) for law in (*hard, far_modes(3), skewed())]
    for law in (banana(0.03, 2), funnel(1.0, 5), far_modes(3), laws()["Modes of 15% and 85%, d = 3"]):
        dim = len(law.mean)
        found += [_under(Box(np.full(dim, -1e3), 1e3), law), _under(L2Ball(dim, 1e3), law)]
    for law in (funnel(3.0, 10), eight_schools()):
        found.append(_under(Flat(10), law)._replace(name=f"{law.name}, Flat, gradient", has_gradient=True))
    return {law.name: law for law in found}
