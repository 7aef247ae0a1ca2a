"""Exact draws against their exact laws, and the ways to get them."""

from itertools import islice

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import samplers
from samplers import Gaussian, L1Ball, L1Sphere, Simplex, SparseL1Sphere, StudentT, WeightedL1Ball
from tests import naive

PRIORS = [L1Ball(3, 2.0), WeightedL1Ball([1, 2, 5]), L1Sphere(3, 0.5), SparseL1Sphere(3), Gaussian([0, 1, 2], 0.5)]
PRIORS += [SparseL1Sphere(3, 2.0, sparsity=1.5), Simplex(3, [0.2, 1, 4]), StudentT(3, [0.1, 1, 5], dof=1.5)]
every_prior = pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: type(prior).__name__)


def follows(sample, law):
    return stats.kstest(sample, law.cdf).pvalue > 1e-4


@numba.njit
def one_at_a_time(source, out):
    for i in range(len(out)):
        samplers.draw(source, out[i])


@pytest.mark.parametrize("dim", [1, 2, 10, 16, 17, 32, 100])
def test_weighted_ball(dim):
    weights = np.linspace(0.5, 4, dim)
    x = WeightedL1Ball(weights, 3.0).sample(20_001, rng=0) * weights / 3.0
    assert follows(abs(x).sum(axis=1) ** dim, stats.uniform)
    assert follows(abs(x[:, 0]), stats.beta(1, dim)) and follows(abs(x[:, -1]), stats.beta(1, dim))
    signs = np.column_stack([np.sign(x), np.ones(len(x))])
    assert abs(signs.T @ signs / len(x) - np.eye(dim + 1)).max() < 5 / np.sqrt(len(x))


@pytest.mark.parametrize("dim", [2, 10, 33])
def test_sphere(dim):
    x = L1Sphere(dim, 3.0).sample(20_000, rng=0) / 3.0
    np.testing.assert_allclose(abs(x).sum(axis=1), 1, rtol=1e-14)
    assert follows(abs(x[:, -1]), stats.beta(1, dim - 1))


def test_gaussian():
    x = Gaussian([1.0, -5.0], [0.1, 3.0]).sample(20_000, rng=0)
    assert follows(x[:, 0], stats.norm(1, 0.1)) and follows(x[:, 1], stats.norm(-5, 3))


@pytest.mark.parametrize("concentration", [0.05, 0.5, 1, 300])
def test_simplex(concentration):
    x = Simplex(20, concentration).sample(20_000, rng=0)
    assert follows(x[:, 0], stats.beta(concentration, 19 * concentration))
    assert follows(x[:, 10:].sum(axis=1), stats.beta(10 * concentration, 10 * concentration))


@pytest.mark.parametrize("dof", [0.5, 3, 1000])
def test_student(dof):
    x = StudentT(17, 0.01, dof).sample(20_000, rng=0)
    assert follows(x[:, 0], stats.t(dof, scale=0.01)) and follows(x[:, -1], stats.t(dof, scale=0.01))
    assert abs(stats.spearmanr(abs(x)).statistic - np.eye(17)).max() < 5 / np.sqrt(len(x))


@pytest.mark.parametrize("dim", [1, 2, 3, 30])
def test_sparse_support_sizes(dim):
    x, law = SparseL1Sphere(dim).sample(100_000, rng=0), naive.support_size_law(dim)[:3]
    naive.assert_mean((x != 0).sum(axis=1)[:, None] == 1 + np.arange(len(law)), law)


@every_prior
@pytest.mark.parametrize("way", ["sample", "stream", "njit"])
def test_every_way_to_draw_gives_the_law(prior, way):
    x = prior.sample(20_000, rng=0)
    if way == "stream":
        x = np.array(list(islice(prior.stream(0), len(x))))
    elif way == "njit":
        one_at_a_time(prior.source(1), x)
    twin = naive.prior_draws(prior, len(x), np.random.default_rng(2))
    assert prior.contains(x).all()
    for direction in [*np.eye(3), np.array([1, -2, 3])]:
        assert stats.ks_2samp(x @ direction, twin @ direction, method="asymp").pvalue > 1e-4


@every_prior
def test_out_and_shapes(prior):
    room = np.full((20, 3), 9.0)
    out = room[:17]
    assert prior.sample(rng=0, out=out) is out
    np.testing.assert_array_equal(out, prior.sample(17, rng=0))
    assert (room[17:] == 9).all()
    assert prior.sample().shape == (3,) and prior.sample(0).shape == (0, 3)


@pytest.mark.parametrize("out", [np.empty((4, 3), "f4"), np.empty((3, 4)).T, np.empty((5, 3)), np.empty((4, 2)), []])
def test_a_wrong_out_is_refused(out):
    with pytest.raises(ValueError, match="out must"):
        L1Ball(3).sample(4, out=out)


def test_draw_refuses_a_wrong_length():
    with pytest.raises(ValueError, match="dimension"):
        one_at_a_time(L1Ball(3).source(0), np.empty((2, 4)))


def test_seeds():
    sample, generator = L1Ball(3).sample, np.random.default_rng(1)
    assert (sample(rng=1) == sample(rng=generator)).all()
    draws = [sample(rng=1), sample(rng=2), sample(), sample(), sample(rng=generator)]
    assert len(np.unique(draws)) == 15


@pytest.mark.parametrize(
    ("kind", "arguments", "named"),
    [(WeightedL1Ball, ([1, bad],), r"weights\[1\]") for bad in (0, -1, np.inf, np.nan)]
    + [(L1Ball, (2, bad), "radius") for bad in (0, -1, np.inf, "1")]
    + [(L1Sphere, (bad,), "dim") for bad in (0, 2.5, True, 10**12)]
    + [(Simplex, (3, bad), "concentration") for bad in (0, -1, np.nan, 1e-3, [1, 1], [1, 1, 0], "1")]
    + [(StudentT, (2, bad), "scale") for bad in (0, np.inf, [1, 1, 1], [1, -1])]
    + [(StudentT, (2, 1, 0), "dof"), (Simplex, (1,), "dim"), (SparseL1Sphere, (2, -1), "radius")]
    + [(WeightedL1Ball, ([],), "weights"), (Gaussian, ([0, 0], [1, 1, 1]), "scale"), (Gaussian, (0, 0), "scale")],
)
def test_a_bad_prior_is_refused(kind, arguments, named):
    with pytest.raises((ValueError, TypeError), match=named):
        kind(*arguments)


def test_contains():
    assert L1Ball(2).contains([[0.5, -0.5], [0.5, 0.51], [np.nan, 0]]).tolist() == [True, False, False]
    assert L1Sphere(2).contains([[0.5, -0.5], [0.5, 0.49]]).tolist() == [True, False]
    with pytest.raises(ValueError, match="2 coordinates"):
        L1Ball(2).contains([0, 0, 0])


@given(st.lists(st.floats(1e-8, 1e8), min_size=1, max_size=40), st.floats(1e-8, 1e8), st.integers(1, 40))
def test_draws_lie_inside_any_ball(weights, radius, size):
    assert (abs(WeightedL1Ball(weights, radius).sample(size, rng=0)) @ weights <= radius).all()
