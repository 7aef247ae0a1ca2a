"""Centred hierarchies by the default call, and the parts of HMC that they need."""

import logging

import numba
import numpy as np
import pytest
from scipy import special, stats

from benchmarks import laws
from benchmarks.verdicts import WRONG, error_of_chains
from samplers import Box, EmpiricalRisk, Flat, Gaussian, GibbsPosterior, Product, from_jax, progress
from samplers.losses.energy import Energy
from samplers.moves import hmc, rescaling
from samplers.moves.leapfrog import Leapfrog
from samplers.moves.metric import Metric
from samplers.moves.target import Frame, Target
from samplers.starts.integrability import check_cones
from tests import naive


class Means:
    """x is log tau, mu and the groups' means, each measured once. tau is half normal, in units of the noise."""

    def __init__(self, groups, unit=1.0):
        y = np.random.default_rng(0).normal(size=groups)
        self.y, self.unit = unit * (y - y.mean()) / y.std() * np.sqrt(1.81), unit

    def evaluate_many(self, points):
        return self.gradient_many(points)[0]

    def gradient_many(self, points):
        log_tau, mu, means = points[:, 0] - np.log(self.unit), points[:, 1] / self.unit, points[:, 2:] / self.unit
        misfit, offsets, precision = means - self.y / self.unit, means - mu[:, None], np.exp(-2 * log_tau)
        spread = precision * (offsets**2).sum(axis=1)
        values = ((misfit**2).sum(axis=1) + spread + 1 / precision + mu**2) / 2 + (len(self.y) - 1) * log_tau
        of_others = np.column_stack([mu - precision * offsets.sum(axis=1), misfit + precision[:, None] * offsets])
        return values, np.column_stack([len(self.y) - 1 - spread + 1 / precision, of_others / self.unit])

    def law_of_log_tau(self):
        grid, count = np.linspace(-20, 3, 100_000), len(self.y)
        variance = 1 + np.exp(2 * grid)
        of_y = count * 1.81 / variance + (count - 1) * np.log(variance) + np.log(variance + count)
        weights = special.softmax(grid - (of_y + np.exp(2 * grid)) / 2)
        return grid, weights


@pytest.mark.parametrize(("groups", "unit"), [(12, 1.0), (60, 1.0), pytest.param(60, 100.0, marks=pytest.mark.slow)])
def test_centred_means_against_quadrature(groups, unit):
    model = Means(groups, unit)
    draws = GibbsPosterior(Flat(groups + 2), model).sample(rng=0)
    assert draws.method == "hmc" and draws.diagnose().converged
    log_tau = draws.values[..., :1] - np.log(unit)
    grid, weights = model.law_of_log_tau()
    # Shares, since the square of log tau is so skewed that even exact draws can miss its mean by five standard errors.
    shares = [0.02, 0.1, 0.5, 0.9, 0.98]
    quantiles = np.interp(shares, weights.cumsum(), grid)
    naive.assert_mean(naive.batch_means(np.dstack([log_tau, log_tau < quantiles])), [weights @ grid, *shares])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Funnel 3, d = 10", "Eight schools"])
def test_a_deep_funnel_with_a_gradient_is_right(name):
    pytest.importorskip("jax")
    law = laws.laws_under_other_priors()[f"{name}, Flat, gradient"]
    draws = law.posterior().sample(4000, rng=0)
    assert draws.diagnose().converged and error_of_chains(law, draws.values) < WRONG


class Funnel:
    """Its first coordinate is standard normal, and twice that is the log variance of the other three."""

    def evaluate_many(self, points):
        return self.gradient_many(points)[0]

    def gradient_many(self, points):
        log_scale, rest = points[:, 0], points[:, 1:]
        precision = np.exp(-2 * log_scale)
        spread = precision * (rest**2).sum(axis=1)
        gradient = np.column_stack([log_scale + 3 - spread, precision[:, None] * rest])
        return (log_scale**2 + spread) / 2 + 3 * log_scale, gradient


@pytest.mark.slow
def test_local_steps_alone_keep_the_law(monkeypatch):
    monkeypatch.setattr(hmc, "find_rescalings", lambda *arguments: [])
    draws = GibbsPosterior(Flat(4), Funnel()).sample(4000, method="hmc", rng=0)
    scale = draws.values[..., :1]
    expected = 0, 1, stats.norm.cdf(-2)
    naive.assert_mean(naive.batch_means(np.dstack([scale, scale**2, scale < -2])), expected, largest_error=0.04)
    assert np.ptp(np.log(draws.to_arviz().sample_stats["step_size"].values)) > 2


def leapfrog_on(loss, metric):
    posterior = GibbsPosterior(Flat(len(metric.scale)), loss)
    target = Target(posterior.prior, Energy(posterior.term))
    return Leapfrog(target, Frame(target.prior, target.prior.first_tuning()), metric, target.energy)


def test_leapfrog_rotates_the_metrics_own_gaussian_exactly():
    rng = np.random.default_rng(0)
    metric = Metric(np.array([0.1, 2.0, 5.0]), np.linalg.qr(rng.normal(size=(3, 1)))[0], np.array([9.0]))
    X = metric.whitened(np.eye(3)).T  # so that the loss is half the squared white coordinates
    leapfrog = leapfrog_on(EmpiricalRisk(X * np.sqrt(1.5), np.zeros(3)), metric)
    white, momentum = rng.normal(size=(2, 200, 3))
    sizes, start = rng.uniform(0.1, 1.2, 200), metric.coloured(white)
    trajectory = leapfrog.integrate(leapfrog.state_at(start, start), momentum, sizes, 3)
    cosine, sine = np.cos(3 * sizes)[:, None], np.sin(3 * sizes)[:, None]
    np.testing.assert_allclose(metric.whitened(trajectory.end.free), cosine * white + sine * momentum, atol=1e-4)
    np.testing.assert_allclose(trajectory.momentum, cosine * momentum - sine * white, atol=1e-4)


def test_the_curvature_is_near_the_hessians_largest_eigenvalue():
    scales = np.append(np.ones(49), 0.05)
    leapfrog = leapfrog_on(EmpiricalRisk(5 * np.diag(1 / scales), np.zeros(50)), Metric.diagonal(np.ones(50)))
    points = scales * np.random.default_rng(0).normal(size=(64, 50))
    assert np.median(leapfrog.curvatures(leapfrog.state_at(points, points))) == pytest.approx(400, rel=0.02)


def test_a_coordinate_that_scales_nothing_is_dropped_after_three_gradients():
    asked = []

    def gradients(points):
        asked.append(len(points))
        return points + 0.1 * points.sum(axis=1, keepdims=True)

    assert rescaling._fitted(0, np.ones(300), np.ones(300), gradients) is None
    assert asked == [3]


def test_the_length_grows_to_a_wide_direction_that_the_metric_does_not_know():
    class Wide:
        """In 600 dimensions the metric is diagonal, and the law is 10 times as wide along the diagonal."""

        def evaluate_many(self, points):
            return self.gradient_many(points)[0]

        def gradient_many(self, points):
            gradients = points - 0.99 * points.mean(axis=1, keepdims=True)
            return (points * gradients).sum(axis=1) / 2, gradients

    draws = GibbsPosterior(Flat(600), Wide()).sample(256, rng=0)
    assert 8 < draws._chains.move.length.value < 30 and draws.thin <= 3
    assert draws.values.sum(axis=2).std() / np.sqrt(600) == pytest.approx(10, rel=0.15)


def test_a_float32_force_leaves_a_far_and_narrow_law_exact():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 3))
    y = X @ [1e6, -1e6, 0.0] + rng.normal(size=100)
    posterior = GibbsPosterior(Gaussian(np.zeros(3), 1e7), EmpiricalRisk(X, y), 5000.0)
    exact, draws = posterior.sample(20_000, rng=0), posterior.sample(method="hmc", rng=0)
    scores = (draws.values - exact.mean()) / exact.std()
    naive.assert_mean(naive.batch_means(np.dstack([scores, scores**2])), [0, 0, 0, 1, 1, 1], 0.01, largest_error=0.06)


def test_a_long_run_says_so(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_FIRST_NOTICE", 0.0)
    monkeypatch.setattr(progress, "_LONG", 0.0)
    with caplog.at_level(logging.WARNING, "samplers"):
        GibbsPosterior(Flat(14), Means(12)).sample(64, rng=0)
    assert "Warming up" in caplog.text and "to go" in caplog.text


@pytest.mark.parametrize(
    ("prior", "loss"),
    [
        (Box(0.0, 1.0), lambda x: 0.5 * np.log(x[0]) - 19.5 * np.log1p(-x[0])),
        (Box(0.0, np.inf), lambda x: 0.5 * np.log(x[0]) + x[0] / 2),
        (Box([0.0, 0.0], np.inf), lambda x: (np.log(x) + np.log(x) ** 2 / 8).sum()),
    ],
    ids=["beta", "chi-squared", "lognormal"],
)
def test_a_spike_is_no_funnel(prior, loss):
    posterior = GibbsPosterior(prior, loss)
    assert "funnel" not in [
        finding.kind for seed in range(4) for finding in posterior.sample(rng=seed).diagnose().findings
    ]


def improper_laws():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=60), rng.random(60) < 0.15
    y, one = np.where(x + rng.logistic(size=60) > 0, 1.0, -1.0), np.ones(60)
    yield 3, EmpiricalRisk(np.c_[one, x, ~group], np.where(group, 1.0, y), "logistic"), 60
    yield 4, EmpiricalRisk(np.c_[one, x, group, ~group], y, "logistic"), 60
    yield 2, lambda x: min(x @ x, 40.0), 1
    yield 2, lambda x: (x[0] + 3 * x[1]) ** 2, 1
    yield 3, lambda x: 1.5 * np.log1p(x @ x), 1
    yield 4, lambda x: np.log1p(x[0] ** 2 + x[2] ** 2) + x[1] ** 2 + x[3] ** 2, 1


@pytest.mark.parametrize(("dim", "loss", "rate"), list(improper_laws()))
@pytest.mark.parametrize("seed", range(3))
def test_a_ridge_a_plateau_or_a_cone_without_end_is_refused(dim, loss, rate, seed):
    with pytest.raises(ValueError, match="does not integrate"):
        GibbsPosterior(Flat(dim), loss, rate).sample(rng=seed)


@pytest.mark.parametrize("dim", [1, 3, 30])
def test_a_student_law_is_refused_only_with_no_degrees_of_freedom(dim):
    def check(freedom):
        posterior = GibbsPosterior(Flat(dim), lambda x: (dim + freedom) / 2 * np.log1p(x @ x))
        check_cones(Target(posterior.prior, Energy(posterior.term)), points)

    points = np.random.default_rng(0).standard_cauchy((64, dim))
    check(0.05)
    with pytest.raises(ValueError, match="does not integrate"):
        check(0.0)


@numba.njit
def dip(x, data):
    t, y = data
    return 0.5 * ((y + x[1] * np.exp(-0.5 * ((t - x[0]) / 0.03) ** 2)) ** 2).sum() / 1e-6


@pytest.mark.slow
def test_a_narrow_dip_in_a_wide_box_is_found():
    t = 700.5 + np.linspace(0, 0.6, 300)
    y = -0.01 * np.exp(-0.5 * ((t - 700.81) / 0.03) ** 2) + 0.001 * np.random.default_rng(0).normal(size=300)
    posterior = GibbsPosterior(Box([0, 0], [2600, 0.1]), dip, data=(t, y))
    assert [posterior.sample(64, rng=seed).mean()[0] for seed in range(5)] == pytest.approx(5 * [700.81], abs=0.01)


@pytest.mark.slow
def test_two_groups_under_a_flat_scale_are_refused():
    """The mean spreads as widely as the scale, so the scale's own density falls only as 1/tau."""
    from jax.scipy.stats import norm

    prior = Product(mu=Flat(1), tau=Box(0.0, np.inf), effect=Flat(2))
    loss = from_jax(lambda x: -norm.logpdf(np.array([0.1, -0.1]), x[2:]).sum() - norm.logpdf(x[2:], x[0], x[1]).sum())
    for seed in range(6):
        with pytest.raises(ValueError, match="does not integrate"):
            GibbsPosterior(prior, loss).sample(rng=seed)
