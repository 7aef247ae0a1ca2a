"""The exact-law test for the paths that linear models take: from the mode, from earlier draws, and round by round.

The reference is importance sampling from the prior, in NumPy.
"""

import math
from functools import cache

import numba
import numpy as np
import pytest

from samplers import SMC, EmpiricalRisk, Gaussian, GibbsPosterior, L1Ball, L1Sphere, Loss
from tests import naive

pytestmark = pytest.mark.slow


def rows(count, dim, noise):
    rng = np.random.default_rng(count)
    X = rng.normal(size=(count, dim))
    return X, np.sign(X @ np.linspace(1.0, -0.5, dim) + noise * rng.logistic(size=count))


PROBLEMS = {
    "gaussian": (L1Ball(3, 4.0), *rows(60, 3, 1.0), "logistic"),
    "binding boundary": (L1Ball(3, 0.6), *rows(60, 3, 0.5), "logistic"),
    "separable": (L1Ball(3, 12.0), *rows(20, 3, 0.0), "logistic"),
    "separable, no boundary": (Gaussian(np.zeros(3), 4.0), *rows(20, 3, 0.0), "logistic"),
    "fewer rows than dimensions": (L1Ball(12, 8.0), *rows(5, 12, 1.0), "logistic"),
    "fewer squared rows": (L1Ball(12, 4.0), *rows(5, 12, 1.0), "squared"),
    "squared, no boundary": (Gaussian(np.full(3, 0.2), 0.3), *rows(90, 3, 1.0), "squared"),
    "corners": (L1Ball(3, 0.7), *rows(30, 3, 0.5), "absolute"),
}
ONE_MODE = list(PROBLEMS)
LOGISTIC = [name for name, problem in PROBLEMS.items() if problem[3] == "logistic"]
SWEPT = {
    "few rows, ball": (L1Ball(32, 10.0), *rows(6, 32, 0.0), "logistic"),
    "few rows, binding boundary": (L1Ball(32, 2.0), *rows(20, 32, 0.5), "absolute"),
    "few rows, sphere": (L1Sphere(32, 3.0), *rows(5, 32, 0.5), "squared"),
    "few rows, no boundary": (Gaussian(np.full(32, 0.02), 0.15), *rows(8, 32, 0.5), "absolute"),
    "one column, ball": (L1Ball(1, 0.6), *rows(20, 1, 0.5), "logistic"),
    "two columns, sphere": (L1Sphere(2, 0.6), *rows(20, 2, 0.5), "logistic"),
}
PROBLEMS |= SWEPT


@numba.njit
def logistic(prediction, y):
    return math.log1p(math.exp(-y * prediction))


@numba.njit
def of_one_row(x, data):
    return logistic(data[0][0] * x[0] + (data[0][1:] * x[1:]).sum(), data[1])


def statistics(x):
    first = x[..., :3]
    return np.concatenate([first, first**2, abs(x).sum(axis=-1, keepdims=True)], axis=-1)


@cache
def reference(name):
    prior, X, y, loss = PROBLEMS[name]
    x = naive.prior_draws(prior, 400_000, np.random.default_rng(0))
    weights, log_evidence = naive.gibbs(naive.LOSSES[loss](x @ X.T, y).sum(axis=1))
    squares = (statistics(x) - (mean := weights @ statistics(x))) ** 2
    return mean, np.sqrt(weights**2 @ squares), np.sqrt(weights @ squares), log_evidence, np.sqrt(weights @ weights)


def assert_law(replicates, name):
    mean, error, spread, *_ = reference(name)
    naive.assert_mean(replicates, mean, error, largest_error=0.06 * spread)


def posterior_of(name, share=1.0):
    prior, X, y, loss = PROBLEMS[name]
    return GibbsPosterior(prior, EmpiricalRisk(X, y, loss), rate=share * len(y))


def means(draws):
    return statistics(draws.values).mean(axis=(0, 1))


@pytest.mark.parametrize("method", ["auto", "surrogate"])
@pytest.mark.parametrize("name", ONE_MODE)
def test_short_runs_show_no_trace_of_their_start(name, method):
    assert_law([means(posterior_of(name).sample(128, method=method, rng=seed)) for seed in range(24)], name)


@pytest.mark.parametrize("share", [0.8, 0.02])
@pytest.mark.parametrize("name", ["gaussian", "binding boundary", "separable", "fewer squared rows"])
def test_a_start_from_another_posterior(name, share):
    other = posterior_of(name, share)
    earlier = [other.sample(250, rng=seed) if seed % 2 else other.sample_smc(rng=seed) for seed in range(24)]
    assert_law([means(posterior_of(name).sample(128, init=one, rng=k)) for k, one in enumerate(earlier)], name)


@pytest.mark.parametrize("name", SWEPT)
def test_chains_of_sweeps(name):
    assert_law([means(posterior_of(name).sample(256, method="sweep", rng=seed)) for seed in range(16)], name)


@pytest.mark.parametrize("name", [name for name in SWEPT if name.startswith("few rows")])
def test_particles_are_swept_where_rows_are_few(name):
    clouds = [posterior_of(name).sample_smc(rng=seed) for seed in range(24)]
    assert clouds[0].plan.move == "sweep"
    assert_law([cloud.weights @ statistics(cloud.values) for cloud in clouds], name)
    *_, log_evidence, error = reference(name)
    naive.assert_mean([np.exp(cloud.log_evidence - log_evidence) for cloud in clouds], 1, error, largest_error=0.08)


def test_columns_too_correlated_for_sweeps():
    """Under a Gaussian prior, a Huber loss that no residual leaves is the squared loss, whose law is known."""
    rng, dim = np.random.default_rng(0), 40
    X = 0.1 * rng.normal(size=(120, dim)) + rng.normal(size=(120, 1))
    y = X.mean(axis=1) + rng.normal(size=120)
    posterior = GibbsPosterior(Gaussian(np.zeros(dim), 1.0), EmpiricalRisk(X, y, Loss("huber", 1e3)), rate=len(y))
    covariance = np.linalg.inv(X.T @ X + np.eye(dim))
    mean, spread = covariance @ X.T @ y, np.sqrt(covariance.diagonal())
    clouds = [posterior.sample_smc(rng=seed) for seed in range(12)]
    scores = [np.append((cloud.mean() - mean) / spread, cloud.std() / spread - 1) for cloud in clouds]
    assert np.sqrt(np.mean(np.square(scores))) < 0.05
    assert all(cloud._population.particles.unmixed == 0 for cloud in clouds)


def test_a_separable_problem_in_many_dimensions_gets_the_gradient():
    X, y = rows(80, 120, 0.0)
    posterior = GibbsPosterior(L1Ball(120, 250.0), EmpiricalRisk(X, y, "logistic"), rate=len(y))
    draws = posterior.sample(rng=0)
    assert draws.method == "hmc" and draws.diagnose().converged


def test_earlier_draws_must_fit_the_prior():
    draws = posterior_of("gaussian").sample(50, rng=0)
    with pytest.raises(ValueError, match="init has 3 coordinates"):
        posterior_of("fewer squared rows").sample(init=draws)
    with pytest.raises(ValueError, match="outside the prior"):
        GibbsPosterior(L1Ball(3, 1e-3), posterior_of("gaussian").loss).sample(init=draws)


def by_name(smc, x, y, loss):
    smc.update(EmpiricalRisk([x], [y], loss))


def by_own_loss(smc, x, y, loss):
    smc.update(EmpiricalRisk([x], [y], Loss(logistic)))


def by_data(smc, x, y, loss):
    smc.update(of_one_row, data=(x, y))


@pytest.mark.parametrize(
    ("name", "update"),
    [(name, by_name) for name in ONE_MODE] + [(name, update) for name in LOGISTIC for update in (by_own_loss, by_data)],
)
def test_rounds(name, update):
    prior, X, y, loss = PROBLEMS[name]
    clouds = []
    for seed in range(16):
        smc = SMC(prior, rng=seed, threads=1)
        for row in zip(X, y, strict=True):
            update(smc, *row, loss)
        clouds.append(smc.cloud)
    assert len(smc._tracker().population.energy.terms) == 1
    assert_law([cloud.weights @ statistics(cloud.values) for cloud in clouds], name)
    *_, log_evidence, error = reference(name)
    naive.assert_mean([np.exp(cloud.log_evidence - log_evidence) for cloud in clouds], 1, error, largest_error=0.08)


@pytest.mark.parametrize("use", ["auto", "surrogate", "sample_smc"])
def test_a_numba_loss_in_many_dimensions(use):
    """The loss is not quadratic, and the law is a product of one-dimensional laws that quadrature gives."""
    dim = 80
    loss = numba.njit(lambda x: (np.sqrt(1 + 4 * (x - 0.5) ** 2)).sum())
    posterior = GibbsPosterior(Gaussian(np.zeros(dim), 0.5), loss)
    if use != "sample_smc":
        draws = posterior.sample(method=use, rng=0)
        # By itself the plan may take independence proposals, which are about as quick here. A random walk is not.
        assert draws.plan.move == "surrogate" or (use == "auto" and draws.plan.move == "independence")
        x = draws.values.reshape(-1, dim)
        weights = np.full(len(x), 1 / len(x))
    else:
        cloud = posterior.sample_smc(2048, rng=0)
        x, weights = cloud.values, cloud.weights
    line = np.linspace(-4, 4, 4001)
    density, _ = naive.gibbs(np.sqrt(1 + 4 * (line - 0.5) ** 2) + 2 * line**2)
    expected = [density @ line, density @ line**2]
    naive.assert_mean(np.column_stack([weights @ x, weights @ x**2]), expected, 0.0, largest_error=0.003)
