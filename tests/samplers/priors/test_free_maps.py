"""Each prior's map from free coordinates has the right density and gradient, and is inverted."""

import numpy as np
import pytest
from scipy import stats

from samplers import Box, Flat, Gaussian, L1Ball, L1Sphere, L2Ball, Simplex, StudentT, WeightedL1Ball
from samplers.priors.base import Prior
from samplers.priors.free import first_tuning
from tests import naive

PRIORS = [
    *(Gaussian([1.0, -2.0], [0.5, 3.0]), L1Ball(1), WeightedL1Ball([1, 2, 3], 2.0), L1Ball(12)),
    *(L1Sphere(2), L1Sphere(9, 3.0), Simplex(2), Simplex(6, 0.05), Simplex(4, [0.3, 1.0, 4.0, 500.0])),
    *(Box([0.0, -3.0], [1.0, 5.0]), L2Ball(1), L2Ball(7, 2.0), StudentT(2, [0.1, 3.0], 30)),
]


IMPROPER = [Flat(2), Box([0.0, -np.inf, -np.inf, 1.0], [np.inf, 2.0, np.inf, 2.0])]


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_weighted_normal_draws_have_the_priors_mass_and_moments(prior):
    rng, tuning = np.random.default_rng(0), first_tuning(prior.dim)
    covariance = np.cov(prior.to_free(prior.sample(4096, rng=rng), tuning, rng), rowvar=False)
    normal = stats.multivariate_normal(np.zeros(prior.dim), 1.3 * covariance)
    free = normal.rvs(160_000, rng).reshape(-1, prior.dim)
    points, log_density = prior.to_points(free, tuning)
    weights = np.exp(log_density - normal.logpdf(free))
    assert prior.contains(points).all() and weights.mean() ** 2 > 0.1 * (weights**2).mean()
    exact = prior.sample(len(free), rng=1)
    found, expected = (np.column_stack([np.ones(len(x)), x, x**2]) for x in (points, exact))
    naive.assert_mean(weights[:, None] * found - expected, 0.0)


@pytest.mark.parametrize("prior", [*PRIORS, *IMPROPER, L1Ball(300), Simplex(300, 0.02)], ids=repr)
@pytest.mark.parametrize("width", [1.0, 1e-3])
def test_points_come_back_from_their_free_coordinates(prior, width):
    rng = np.random.default_rng(0)
    tuning = first_tuning(prior.dim)
    points = prior.to_points(0.3 * rng.normal(size=prior.dim) + width * rng.normal(size=(256, prior.dim)), tuning)[0]
    again, log_density = prior.to_points(prior.to_free(points, tuning, rng, retune=True), tuning)
    np.testing.assert_allclose(again, points, rtol=1e-9, atol=1e-12)
    assert np.isfinite(log_density).all()


@pytest.mark.parametrize("prior", [*PRIORS, *IMPROPER], ids=repr)
@pytest.mark.parametrize("width", [1.0, 0.02])
def test_the_gradient_against_differences(prior, width):
    rng, tuning = np.random.default_rng(0), first_tuning(prior.dim)
    points = prior.to_points(0.2 + width * rng.normal(size=(40, prior.dim)), tuning)[0]
    free, slope = prior.to_free(points, tuning, rng, retune=True), rng.normal(size=prior.dim)

    def height(free):
        points, log_density = prior.to_points(free, tuning)
        return points @ slope - log_density

    differences = [(height(free + step) - height(free - step)) / 2e-7 for step in 1e-7 * np.eye(prior.dim)]
    found = prior.pull_back(free, tuning, points, np.tile(slope, (40, 1)))
    np.testing.assert_allclose(found, np.transpose(differences), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_far_free_coordinates_have_no_mass(prior):
    """Cauchy proposals go there, and an overflow in the map could have them accepted."""
    rng = np.random.default_rng(0)
    free = rng.normal(size=(4096, prior.dim))
    free[:, 0] = np.geomspace(1e2, 1e12, len(free)) * rng.choice([-1, 1], len(free))
    points, log_density = prior.to_points(free, first_tuning(prior.dim))
    assert (log_density < -40).all() and prior.contains(points[log_density > -np.inf]).all()


@pytest.mark.parametrize("prior", [Box(0.0, np.inf), Box(-np.inf, 0.0)], ids=repr)
def test_a_half_line_s_density_is_its_jacobian_however_far_out(prior):
    free = np.linspace(-5000, 5000, 4001)[:, None]
    points, log_density = prior.to_points(free, first_tuning(1))
    is_point = log_density > -np.inf
    assert is_point[np.abs(free[:, 0]) < 600].all()
    np.testing.assert_allclose(log_density[is_point], np.log(np.abs(points[is_point, 0])), atol=1e-12)


def test_the_gaussians_kernels_against_its_numpy():
    prior, tuning, rng = PRIORS[0], first_tuning(2), np.random.default_rng(0)
    free = rng.normal(size=(20, 2))
    points, log_density = prior.to_points(free, tuning)
    for found, expected in zip(Prior.to_points(prior, free, tuning), (points, log_density), strict=True):
        np.testing.assert_allclose(found, expected)
    np.testing.assert_allclose(Prior.to_free(prior, points, tuning, rng), free)


@pytest.mark.parametrize("dim", [1, 2, 8, 300, 5000])
@pytest.mark.parametrize("kind", [L1Ball, L2Ball])
def test_a_ball_s_map_is_inverted_from_its_centre_to_its_boundary(kind, dim):
    prior, rng, tuning = kind(dim), np.random.default_rng(0), first_tuning(dim)
    points = prior.sample(160, rng=rng)
    norms = np.r_[np.geomspace(1e-9, 0.5, 80), 1 - np.geomspace(1e-13, 0.5, 80)]
    points *= (norms / np.linalg.norm(points, 1 if kind is L1Ball else 2, axis=1))[:, None]
    again = prior.to_points(prior.to_free(points, tuning, rng), tuning)[0]
    np.testing.assert_allclose(again, points, rtol=1e-10)
