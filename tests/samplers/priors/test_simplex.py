"""Posteriors on the simplex whose optimum lies on a face."""

import numba
import numpy as np
import pytest

from samplers import SMC, EmpiricalRisk, GibbsPosterior, Simplex
from tests import naive

COUNTS = np.array([300.0, 100, 0, 0, 0, 0])


@numba.njit
def multinomial(x):
    return -COUNTS[0] * np.log(x[0]) - COUNTS[1] * np.log(x[1])


@numba.njit
def log_loss(prediction, y):
    return -y * np.log(prediction)


def statistics(x):
    """The logarithms show how deep the weights go towards the face."""
    return np.concatenate([x, np.log(x)], axis=-1)


@pytest.mark.slow
@pytest.mark.parametrize("concentration", [0.1, 1.0])
@pytest.mark.parametrize("way", ["function", "sweep", "smc", "rounds"])
def test_counts_give_the_conjugate_law(way, concentration):
    prior, rows = Simplex(6, concentration), np.eye(6)[:2]
    exact = statistics(np.random.default_rng(0).dirichlet(concentration + COUNTS, 400_000))
    by_rows = GibbsPosterior(prior, EmpiricalRisk(rows, COUNTS[:2], log_loss), rate=2)

    def played(seed):
        smc = SMC(prior, 512, rng=seed)
        for t in range(100):
            smc.update(EmpiricalRisk([rows[int(t % 4 == 0)]], [4.0], by_rows.loss.loss))
        return smc.cloud

    if way in ("smc", "rounds"):
        clouds = [by_rows.sample_smc(512, rng=seed) if way == "smc" else played(seed) for seed in range(16)]
        found = [cloud.weights @ statistics(cloud.values) for cloud in clouds]
    else:
        draws = (
            by_rows.sample(method=way, rng=0) if way == "sweep" else GibbsPosterior(prior, multinomial).sample(rng=0)
        )
        found = naive.batch_means(statistics(draws.values))
    spread = exact.std(axis=0)
    naive.assert_mean(found, exact.mean(axis=0), spread / np.sqrt(len(exact)), largest_error=0.06 * spread)


def test_the_best_mixture_leaves_a_forecaster_out():
    rng, side = np.random.default_rng(0), 1500
    X = rng.normal(size=(40, 3))
    y = X @ [0.7, 0.6, -0.3]
    i, j = np.triu_indices(side)
    a, b = np.r_[i + 1 / 3, i[i < j] + 2 / 3], np.r_[j - i + 1 / 3, (j - i)[i < j] - 1 / 3]
    grid = np.column_stack([a, b, side - a - b]) / side
    weights = naive.gibbs(2 * ((grid @ (X.T @ X) - 2 * y @ X) * grid).sum(axis=1))[0]
    assert weights @ grid[:, 2] < 0.02
    x = GibbsPosterior(Simplex(3), EmpiricalRisk(X, y), rate=80).sample(rng=0).values
    naive.assert_mean(naive.batch_means(x), weights @ grid, largest_error=0.1 * weights @ grid[:, 2])
