"""A prior of named blocks: where its names go, and what it refuses. Its law is in `test_exact_law.py`."""

import pickle

import numba
import numpy as np
import pytest
from scipy import stats

import samplers
from samplers import (
    Box,
    CustomPrior,
    EmpiricalRisk,
    Flat,
    Gaussian,
    GibbsPosterior,
    L1Ball,
    OnlineEWA,
    Product,
    Simplex,
    SparseL1Sphere,
)
from tests import naive

PRIOR = Product(level=Gaussian(0.0, 2.0), y=L1Ball(2, 2.0))
RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(30), RNG.normal(size=(30, 2))])
Y = X @ [1.0, 0.8, 0.0] + RNG.normal(size=30)
RISK = EmpiricalRisk(X, Y)


def each_row(x):
    return stats.norm.logpdf(Y, X @ x)


@pytest.mark.parametrize("sampler", ["sample", "sample_smc"])
def test_names_reach_the_results_and_arviz(sampler):
    result = getattr(GibbsPosterior(PRIOR, RISK, 15.0), sampler)(rng=0)
    assert result.names == ("level", "y[0]", "y[1]")
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result))["y"], result.values[..., 1:])
    fit = result.to_arviz(log_likelihood=each_row)
    assert fit.posterior["level"].dims == ("chain", "draw") and fit.posterior["y"].dims[2] == "y_coordinate"
    point = np.append(fit.posterior["level"][1, 7], fit.posterior["y"][1, 7])
    np.testing.assert_allclose(fit.log_likelihood["y"][1, 7], each_row(point))
    with pytest.raises(KeyError, match="the blocks are level, y"):
        result["beta"]


def test_a_finding_names_the_block():
    prior = Product(level=Gaussian(0.0, 1.0), side=Box(-1.0, 1.0))
    draws = GibbsPosterior(prior, lambda x: 1e8 * (abs(x[1]) - 0.5) ** 2).sample(rng=0)
    assert " side " in draws.diagnose().problems[0]


@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_a_free_level_and_a_positive_scale_need_no_transform(unit):
    """Under flat priors, the level is a Student-t and the squared scale an inverse Gamma."""
    prior, y = Product(level=Flat(1), sigma=Box(0.0, np.inf)), unit * Y

    def loss(x):
        level, sigma = prior.split(x).values()
        return 0.5 * ((y - level) ** 2).sum() / sigma[0] ** 2 + len(y) * np.log(sigma[0])

    draws = GibbsPosterior(prior, loss).sample(rng=0)
    found = np.dstack([draws["level"], draws["sigma"] ** 2])
    naive.assert_mean(naive.batch_means(found), [y.mean(), len(y) * y.var() / (len(y) - 4)])
    assert draws.diagnose().converged


def test_a_free_level_beside_a_sparse_block():
    draws = GibbsPosterior(Product(level=Flat(1), beta=SparseL1Sphere(2)), RISK, 15.0).sample(rng=0)
    wide = Product(level=Box(-5.0, 5.0), beta=SparseL1Sphere(2))
    points = naive.prior_draws(wide, 400_000, np.random.default_rng(1))
    weights = naive.gibbs(0.5 * ((points @ X.T - Y) ** 2).sum(axis=1))[0]
    naive.assert_mean(naive.batch_means(draws.values), weights @ points, 0.003, largest_error=0.02)


@pytest.mark.parametrize("last", [Gaussian(0.0, 1.0), L1Ball(1)], ids=["sites", "particles"])
def test_a_saved_learner_keeps_its_names(last, tmp_path):
    learner = OnlineEWA(Product(zeta=Gaussian([0.0, 0.0], 2.0), alpha=last), "absolute", rng=0)
    learner.run(X, Y)
    learner.save(tmp_path / "model")
    loaded = samplers.load(tmp_path / "model")
    assert loaded.prior == learner.prior and list(loaded.prior.blocks) == ["zeta", "alpha"]
    np.testing.assert_array_equal(loaded.cloud["alpha"], learner.cloud["alpha"])
    assert ("propagation" in loaded.cloud.plan.start) == isinstance(last, Gaussian)


def test_a_product_with_your_own_block_is_given_to_load(tmp_path):
    own = CustomPrior(2, lambda x: -abs(x).sum(), lambda size, rng: rng.laplace(size=(size, 2)))
    prior = Product(level=Gaussian(0.0, 1.0), beta=own)
    OnlineEWA(prior, rng=0).save(tmp_path / "model")
    with pytest.raises(ValueError, match="pass prior="):
        samplers.load(tmp_path / "model")
    for wrong in (own, Product(beta=own, level=Gaussian(0.0, 1.0))):
        with pytest.raises(ValueError, match=r"has the blocks level \(1\), beta \(2\), but"):
            samplers.load(tmp_path / "model", prior=wrong)
    assert samplers.load(tmp_path / "model", prior=prior).cloud["beta"].shape[1] == 2


def test_draws_inside_a_kernel():
    prior, out = Product(a=Box(2.0, 3.0), b=Simplex(2), c=L1Ball(2)), np.empty((4000, 5))
    numba.njit(lambda source, out: samplers.draw(source, out))(prior.source(rng=0), out)
    assert prior.contains(out).all()
    naive.assert_mean(out, [2.5, 0.5, 0.5, 0, 0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (Product, ValueError, "at least one block"),
        (lambda: Product(level=3.0), TypeError, "'level' must be a prior"),
        (lambda: Product(level=Flat), TypeError, "'level' must be a prior"),
        (lambda: Product(draw=Flat(1)), ValueError, "cannot be named"),
        (lambda: PRIOR.split(np.zeros(4)), ValueError, r"3 coordinates .*\(level 1, y 2\)"),
        (lambda: GibbsPosterior(Product(a=Flat(1)), RISK), ValueError, "the prior has 1"),
        (lambda: Product(a=Flat(1), b=L1Ball(2)).sample(), ValueError, "improper"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: 0.0, "not their sum"), (lambda x: np.full(3, np.nan), "NaN"), (lambda x, data: x, "no data=")],
)
def test_a_faulty_log_likelihood_is_named(function, message):
    with pytest.raises(ValueError, match=message):
        GibbsPosterior(PRIOR, RISK).sample(16, rng=0).to_arviz(log_likelihood=function)
