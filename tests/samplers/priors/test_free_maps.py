"""Each prior's map from free coordinates has the right density, and is inverted."""

import numpy as np
import pytest

from samplers import Gaussian, L1Ball, L1Sphere, Simplex, WeightedL1Ball
from samplers.kernels.blocks import in_blocks, out_of_blocks
from samplers.kernels.random import new_stream
from samplers.priors.free import first_tuning
from tests import naive

PRIORS = [
    *(Gaussian([1.0, -2.0], [0.5, 3.0]), L1Ball(1), WeightedL1Ball([1, 2, 3], 2.0), L1Ball(12)),
    *(L1Sphere(2), L1Sphere(9, 3.0), Simplex(2), Simplex(6, 0.05), Simplex(4, [0.3, 1.0, 4.0, 500.0])),
]


def to_points(prior, free, tuning):
    blocks = in_blocks(free)
    points, log_density = np.empty(blocks.shape), np.empty(len(free))
    prior.free_map.to_points(prior.free_map.parameters, tuning, blocks, points, log_density)
    return out_of_blocks(points, len(free)), log_density


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
def test_weighted_normal_draws_have_the_priors_mass_and_moments(prior):
    free = 1.15 * np.random.default_rng(0).normal(size=(160_000, prior.dim))
    points, log_density = to_points(prior, free, first_tuning(prior.dim))
    weights = np.exp(log_density + (free**2).sum(axis=1) / (2 * 1.15**2) + prior.dim / 2 * np.log(2 * np.pi * 1.15**2))
    assert prior.contains(points).all() and weights.mean() ** 2 > 0.1 * (weights**2).mean()
    exact = prior.sample(len(free), rng=1)
    found, expected = (np.column_stack([np.ones(len(x)), x, x**2]) for x in (points, exact))
    naive.assert_mean(weights[:, None] * found - expected, 0.0)


@pytest.mark.parametrize("prior", [*PRIORS, L1Ball(300), Simplex(300, 0.02)], ids=repr)
@pytest.mark.parametrize("width", [1.0, 1e-3])
def test_points_come_back_from_their_free_coordinates(prior, width):
    rng = np.random.default_rng(0)
    tuning = first_tuning(prior.dim)
    points = to_points(prior, 0.3 * rng.normal(size=prior.dim) + width * rng.normal(size=(256, prior.dim)), tuning)[0]
    blocks = in_blocks(points)
    free = np.empty(blocks.shape)
    prior.free_map.to_free(prior.free_map.parameters, tuning, blocks, free, new_stream(rng))
    again, log_density = to_points(prior, out_of_blocks(free, 256), tuning)
    np.testing.assert_allclose(again, points, rtol=1e-9, atol=1e-12)
    assert np.isfinite(log_density).all()
