"""Moves that add and remove coordinates, or take them in and out of a heavy-tailed prior's peak."""

from itertools import product

import numba
import numpy as np
import pytest
from scipy import stats

from samplers import EmpiricalRisk, GibbsPosterior, QuadraticLoss, SparseL1Sphere, StudentT
from tests import naive

pytestmark = pytest.mark.slow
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


@pytest.mark.parametrize("method", ["metropolis", "sweep", "smc"])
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
        results = [posterior.sample(10_000, method=method, rng=0)]
        found = naive.batch_means(indicators(results[0].values))
    naive.assert_mean(found, law, 1e-4, largest_error=0.01)
    np.testing.assert_allclose(np.mean([r.inclusion() for r in results], axis=0), law @ SUPPORTS, atol=0.02)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("way", ["sample", "sample_smc"])
def test_a_borderline_coefficient_goes_in_and_out(way, seed):
    """The columns are orthogonal, so the first coefficient's law is one of a single variable."""
    dim, tau, centre = 100, 0.003, 0.58
    X = np.linalg.qr(np.random.default_rng(seed).normal(size=(dim, dim)))[0]
    line = np.linspace(-2, 2, 400_001)
    chance = naive.gibbs(50 * (line - centre) ** 2 + 2 * np.log(tau**2 + line**2))[0] @ (line > 0.2)
    assert 0.3 < chance < 0.7
    posterior = GibbsPosterior(StudentT(dim, tau / np.sqrt(3)), EmpiricalRisk(X, centre * X[:, 0]), 50 * dim)
    found = getattr(posterior, way)(rng=seed)
    large = np.average(found.values[..., 0] > 0.2, weights=getattr(found, "weights", None))
    assert large == pytest.approx(chance, abs=0.05)
    if way == "sample_smc":  # the mode away from 0 holds half of the evidence
        density = stats.t(3, scale=tau / np.sqrt(3)).pdf(line) * (line[1] - line[0])
        first, other = (np.log(density @ np.exp(-50 * (line - at) ** 2)) for at in (centre, 0))
        assert found.log_evidence == pytest.approx(first + (dim - 1) * other, abs=0.35)


@pytest.mark.parametrize("prior", [StudentT(1000, 0.003), SparseL1Sphere(1000, 7.0)], ids=["student", "sphere"])
def test_five_of_a_thousand_features_are_found(prior):
    rng, truth = np.random.default_rng(1), np.append([2.0, -1.5, 1.0, -1.0, 1.5], np.zeros(995))
    X = rng.normal(size=(100, 1000))
    draws = GibbsPosterior(prior, EmpiricalRisk(X, X @ truth + 0.5 * rng.normal(size=100)), 200).sample(rng=0)
    assert draws.method == "sweep" and draws.diagnose().converged
    assert np.abs(draws.values.mean(axis=(0, 1)) - truth).max() < 0.2


@numba.njit
def borderline(x):
    return 50 * ((x[0] - 0.58) ** 2 + (x[1:] ** 2).sum())


def test_a_borderline_coefficient_of_a_function_is_found_or_reported():
    few, many = (GibbsPosterior(StudentT(dim, 0.003 / np.sqrt(3)), borderline) for dim in (4, 40))
    cloud, chance = few.sample_smc(rng=0), pytest.approx(0.52, abs=0.05)  # as the quadrature above gives
    assert cloud.weights @ (cloud.values[:, 0] > 0.2) == chance
    assert (many.sample(rng=0).values[..., 0] > 0.2).mean() == chance
    assert "may be missing" in many.sample_smc(256, rng=0).diagnose().problems[0]
