"""Simulation-based calibration (Talts et al. 2018).

A truth is drawn from the prior, and data from the truth. Its rank among the posterior's draws must then be uniform, for
each coordinate and for the loss (Modrak et al. 2023).
"""

import numba
import numpy as np
import pytest
from scipy import special, stats

from ewa import EWALL, Chebyshev, GaussianEWA
from samplers import SMC, EmpiricalRisk, Gaussian, GibbsPosterior, L1Ball, L1Sphere
from samplers.moves.free import FreeMove
from tests import naive

pytestmark = pytest.mark.slow
RUNS, ROWS = 300, 12


def assert_uniform(ranks):
    """Both the ranks and their distances from the middle, which show a wrong spread."""
    for column in np.transpose(ranks):
        for folded in (column, 2 * np.abs(column - 0.5)):
            assert stats.kstest(folded, "uniform").pvalue > 1e-4, "not calibrated"


def ranks_of(truth, values, weights=None):
    return np.average(values < truth, axis=0, weights=weights)


def logistic_problem(seed):
    rng, prior = np.random.default_rng(seed), L1Ball(3, 4.0)
    truth, X = naive.prior_draws(prior, 1, rng)[0], 2 * rng.normal(size=(ROWS, 3))
    y = np.where(rng.random(ROWS) < special.expit(X @ truth), 1.0, -1.0)

    def with_loss(x):
        return np.column_stack([x, naive.LOSSES["logistic"](x @ X.T, y).sum(axis=1)])

    return GibbsPosterior(prior, EmpiricalRisk(X, y, "logistic"), ROWS), truth, with_loss


@numba.njit
def curved_misfit(x, y):
    return 0.5 * ((y - x[1] - x[0] ** 2) / 0.2) ** 2


def curved_problem(seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=2)
    y = truth[1] + truth[0] ** 2 + 0.2 * rng.normal()
    posterior = GibbsPosterior(Gaussian([0, 0], 1), curved_misfit, data=y)
    return posterior, truth, lambda x: np.column_stack([x, curved_misfit.py_func(x.T, y)])


def chain_ranks(problem, method):
    ranks = []
    for seed in range(RUNS):
        posterior, truth, with_loss = problem(seed)
        values = posterior.sample(100, method=method, warmup=300, rng=seed, threads=1).values.reshape(-1, len(truth))
        ranks.append(ranks_of(with_loss(truth[None]), with_loss(values)))
    return ranks


@pytest.mark.parametrize("method", ["auto", "slice", "hmc", "surrogate"])
def test_chains(method):
    assert_uniform(chain_ranks(logistic_problem, method))


def test_a_biased_move_fails(monkeypatch):
    decide = FreeMove.decide
    monkeypatch.setattr(FreeMove, "decide", lambda move, free, log_hastings, rng: decide(move, free, 0.0, rng))
    with pytest.raises(AssertionError, match="not calibrated"):
        assert_uniform(chain_ranks(logistic_problem, "metropolis"))


@pytest.mark.parametrize("problem", [logistic_problem, curved_problem])
def test_tempering(problem):
    ranks = []
    for seed in range(RUNS):
        posterior, truth, with_loss = problem(seed)
        cloud = posterior.sample_smc(256, rng=seed, threads=1)
        ranks.append(ranks_of(with_loss(truth[None]), with_loss(cloud.values), cloud.weights))
    assert_uniform(ranks)


def test_online_ewa():
    ranks = []
    for seed in range(RUNS):
        posterior, truth, with_loss = logistic_problem(seed)
        smc = SMC(posterior.prior, 256, rng=seed, threads=1)
        for row, label in zip(posterior.loss.X, posterior.loss.y, strict=True):
            smc.update(EmpiricalRisk([row], [label], "logistic"))
        ranks.append(ranks_of(with_loss(truth[None]), with_loss(smc.cloud.values), smc.cloud.weights))
    assert_uniform(ranks)


def test_ewall():
    """With the mix loss, zeta = 1/(2 sigma^2) and eta = zeta n, pi_t is the Bayesian posterior."""
    prior, noise, ranks = L1Sphere(3), 0.3, []
    zeta = 1 / (2 * noise**2)

    def even(x):  # x and -x are one model
        return np.column_stack([x**2, x[:, 0] * x[:, 1]])

    for seed in range(RUNS):
        rng = np.random.default_rng(seed)
        truth = naive.prior_draws(prior, 1, rng)
        links = GaussianEWA(Chebyshev(3), scale=1.0, zeta=zeta)
        learner = EWALL(prior, links, eta=zeta * ROWS, task_loss="mix", particles=256, rng=seed, threads=1)
        for _ in range(3):
            X = rng.uniform(-1, 1, (ROWS, 3))
            learner.learn_task(X, naive.chebyshev(X @ truth[0], 3) @ rng.normal(size=3) + noise * rng.normal(size=ROWS))
        ranks.append(ranks_of(even(truth), even(learner.cloud.values), learner.cloud.weights))
    assert_uniform(ranks)
