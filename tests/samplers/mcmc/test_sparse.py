"""Moves that add and remove coordinates."""

from itertools import product

import numba
import numpy as np
import pytest

from samplers import GibbsPosterior, QuadraticLoss, SparseL1Sphere
from tests import naive

SUPPORTS = np.array(list(product([False, True], repeat=3))[1:])


@pytest.mark.parametrize("dim", [2, 3, 12])
def test_a_zero_loss_gives_the_support_sizes_of_the_prior(dim):
    x = GibbsPosterior(SparseL1Sphere(dim), numba.njit(lambda x: 0.0)).sample(20_000, rng=0).values
    law = naive.support_size_law(dim)[:3]
    sizes = (x != 0).sum(axis=2)[..., None] == 1 + np.arange(len(law))
    naive.assert_mean(naive.batch_means(sizes), law, largest_error=0.1 * law)


def face(support, side=300):
    """Equally likely points of a face: the centres of equal cells, under every choice of signs."""
    size = support.sum()
    if size == 3:
        i, j = np.triu_indices(side)
        a, b = np.r_[i + 1 / 3, i[i < j] + 2 / 3], np.r_[j - i + 1 / 3, (j - i)[i < j] - 1 / 3]
        simplex = np.column_stack([a, b, side - a - b]) / side
    else:
        simplex = naive.circle_grid(side)[:side] if size == 2 else np.ones((1, 1))
    return np.concatenate([simplex * signs for signs in product([1, -1], repeat=size)]) @ np.eye(3)[support]


@pytest.mark.parametrize("method", ["metropolis", "smc"])
def test_supports_against_enumeration(method):
    centre, rate = np.array([0.65, -0.25, 0.1]), 22.0
    prior = [naive.support_size_law(3)[s.sum() - 1] / (1 if s.all() else 3) for s in SUPPORTS]
    masses = prior * np.array([np.exp(-rate * ((face(s) - centre) ** 2).sum(axis=1)).mean() for s in SUPPORTS])
    law = masses / masses.sum()
    posterior = GibbsPosterior(SparseL1Sphere(3), QuadraticLoss(2 * np.eye(3), 2 * centre, centre @ centre), rate)

    def indicators(x):
        return ((x != 0)[..., None, :] == SUPPORTS).all(axis=-1)

    if method == "smc":
        results = [posterior.sample_smc(rng=seed) for seed in range(24)]
        found = [cloud.weights @ indicators(cloud.values) for cloud in results]
        naive.assert_mean([np.exp(cloud.log_evidence) / masses.sum() for cloud in results], 1, largest_error=0.03)
    else:
        results = [posterior.sample(10_000, rng=0)]
        found = naive.batch_means(indicators(results[0].values))
    naive.assert_mean(found, law, 1e-4, largest_error=0.01)
    np.testing.assert_allclose(np.mean([r.inclusion() for r in results], axis=0), law @ SUPPORTS, atol=0.02)
