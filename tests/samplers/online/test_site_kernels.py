"""The sites' kernels against slow twins."""

import numba
import numpy as np
import pytest
from scipy import stats

from samplers import Box, Gaussian, L1Ball, L2Ball, Loss, OnlineEWA, Simplex
from samplers.online.sites import state
from samplers.online.sites.prior_sites import _cut_normal
from samplers.online.sites.products import add_rows, times_vector


@numba.njit
def both_products(table, dim, vector, factors, rows_out, columns_out):
    times_vector(table, dim, vector, rows_out)
    add_rows(table, dim, factors, columns_out)


@pytest.mark.parametrize(("rows", "dim"), [(0, 3), (1, 1), (7, 16), (10, 37)])
def test_products(rows, dim):
    rng = np.random.default_rng(0)
    table, vector, factors = rng.normal(size=(rows, dim + 2)), rng.normal(size=48), rng.normal(size=rows)
    by_rows, by_columns = np.empty(rows), np.ones(48)
    both_products(table, dim, vector, factors, by_rows, by_columns)
    np.testing.assert_allclose(by_rows, table[:, :dim] @ vector[:dim])
    np.testing.assert_allclose(by_columns, 1 + np.pad(factors @ table[:, :dim], (0, 48 - dim)))


@pytest.mark.parametrize("name", ["absolute", "logistic", "hinge", "poisson"])
@pytest.mark.parametrize(("spread", "weight"), [(1.0, 1e-4), (1.0, 1.0), (1e4, 1.0), (3.0, 1e6)])
def test_one_site_gives_the_moments_of_its_tilted_law(name, spread, weight):
    learner = OnlineEWA(Gaussian([0.3], spread), name, rng=0)
    learner.update([1.0], 1.0, weight=weight)
    mean, root = learner._engine.sites.memory[0, [state.MEAN, state.VECTORS], 0]
    line = mean + root * np.linspace(-30, 30, 200_001)
    energy = weight * Loss(name)(line, 1.0) + 0.5 * ((line - 0.3) / spread) ** 2
    weights = np.exp(energy.min() - energy)
    expected = np.average(line, weights=weights)
    assert abs(mean - expected) < 0.03 * root
    # 4% at a lone corner
    assert root == pytest.approx(np.average((line - expected) ** 2, weights=weights) ** 0.5, rel=0.05)


@pytest.mark.parametrize(
    "prior",
    [Gaussian(np.ones(20), 0.3), L1Ball(20), L2Ball(20, 0.3), Box(np.zeros(20), 0.1), Simplex(20, 2.0)],
    ids=repr,
)
@pytest.mark.parametrize("discount", [1.0, 0.95])
def test_the_gaussian_is_the_product_of_the_sites(prior, discount):
    rng, learner = np.random.default_rng(0), OnlineEWA(prior, "logistic", discount=discount, rng=0)
    X = 3 * rng.normal(size=(1700, 20))
    learner.run(X, np.sign(X[:, 0] + rng.logistic(size=1700)))
    contents = learner._engine.contents(np.arange(1))
    sites = {name: value[0] for name, value in contents["sites"].items()}
    X, weights = contents["rows"][:, :20], contents["history"]["scale"][0] * contents["rows"][:, -1]
    centres, curvatures, slopes = contents["sites"]["of_rows"].T[:3]
    across, mean, root = sites["norm_direction"], sites["mean"], sites["root"]
    precision = (X.T * weights * curvatures) @ X + np.diag(sites["prior_curvature"])
    precision += sites["norm_curvature"] * np.outer(across, across)
    gradient = weights * (slopes + curvatures * (X @ mean - centres)) @ X + sites["prior_slope"]
    gradient += sites["prior_curvature"] * (mean - sites["prior_centre"])
    gradient += sites["norm_curvature"] * (across @ mean - sites["norm_centre"]) * across
    np.testing.assert_allclose(root @ root.T @ precision @ root, root, atol=1e-6)
    np.testing.assert_allclose(gradient @ root, 0, atol=1e-5)
    np.testing.assert_allclose(sites["covariance"], (root @ root.T)[: len(sites["covariance"])], atol=1e-12)


@pytest.mark.parametrize("wall", [-30.0, -5.1, -4.9, 0.0, 3.0])
def test_a_normal_law_under_a_wall(wall):
    law = stats.truncnorm(-np.inf, wall)
    np.testing.assert_allclose(_cut_normal.py_func(wall), [-law.mean(), law.var()], rtol=1e-5)
