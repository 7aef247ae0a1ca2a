"""The default call on models as people bring them: with no start, under a flat prior or in a box."""

import math

import numba
import numpy as np
import pytest
from scipy import stats

from benchmarks.posteriors import NAMES, errors, real_model
from samplers import (
    SMC,
    Box,
    EmpiricalRisk,
    Flat,
    Gaussian,
    GibbsPosterior,
    L2Ball,
    OnlineEWA,
    QuadraticLoss,
    certify,
    from_jax,
    from_torch,
)
from tests import naive


def assert_moments(draws, mean, sd):
    assert draws.diagnose().converged, draws.diagnose()
    assert np.abs((draws.mean() - mean) / sd).max() < 0.12 and np.abs(draws.std() / sd - 1).max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_posteriordb(name, public_data):
    model = real_model(name, public_data)
    draws = GibbsPosterior(Flat(model.dim), model.loss, data=model.data).sample(rng=0)
    in_mean, in_spread = errors(model, draws.values)
    assert in_mean < 0.1 and in_spread < 0.1 and draws.diagnose().converged


@pytest.mark.parametrize("log_sd", [0.3, 1.0, 3.0, 20.0])
def test_a_lognormal_scale_has_no_stray_draw(log_sd):
    posterior = GibbsPosterior(Box(0.0, np.inf), lambda x: math.log(x[0]) + 0.5 * (math.log(x[0]) / log_sd) ** 2)
    for seed in range(6):
        scores = np.log(posterior.sample(rng=seed).values) / log_sd
        assert np.abs(scores).max() < 5.5 and scores.std() == pytest.approx(1, abs=0.06)


def test_separated_labels_under_a_vague_penalty_are_not_refused():
    posterior = GibbsPosterior(Flat(1), lambda x: np.logaddexp(0, -x[0]) + 0.5 * (x[0] / 1e6) ** 2)
    half_normal = stats.halfnorm(scale=1e6)
    assert_moments(posterior.sample(rng=0), half_normal.mean(), half_normal.std())


def half_squares(x, data):
    X, y = data
    return 0.5 * ((X @ x - y) ** 2).sum()


@pytest.mark.parametrize("kind", ["function", "risk", "quadratic"])
@pytest.mark.parametrize("prior", [Flat(3), Gaussian(np.zeros(3), 1e9), Box(np.full(3, -1e7), 1e7)], ids=repr)
def test_unscaled_and_collinear_columns(prior, kind):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(50), 1970.0 + np.arange(50), 1e-4 * rng.normal(size=50)])
    y = X @ [-4000.0, 2.0, 3e4] + rng.normal(size=50)
    losses = {
        "function": {"loss": half_squares, "data": (X, y)},
        "risk": {"loss": EmpiricalRisk(X, y), "rate": 25},
        "quadratic": {"loss": QuadraticLoss(X.T @ X, y @ X)},
    }
    draws = GibbsPosterior(prior, **losses[kind]).sample(rng=0)
    assert_moments(draws, np.linalg.lstsq(X, y)[0], np.linalg.norm(np.linalg.pinv(X), axis=1))


@pytest.mark.parametrize("kind", ["quadratic", "function"])
@pytest.mark.parametrize("high", [1.0, np.inf])
def test_a_box_that_binds_gives_the_truncated_normal(kind, high):
    centres = np.linspace(-2, 2, 25)
    loss = (
        QuadraticLoss(4 * np.eye(25), 4 * centres)
        if kind == "quadratic"
        else numba.njit(lambda x: 2 * ((x - centres) ** 2).sum())
    )
    law = stats.truncnorm(-2 * centres, 2 * (high - centres), centres, 0.5)
    assert_moments(GibbsPosterior(Box(np.zeros(25), high), loss).sample(2000, rng=0), law.mean(), law.std())


def gamma_loss(x):
    return x[0] - 49 * math.log(x[0])


@pytest.mark.parametrize("loss", [gamma_loss, numba.njit(gamma_loss), lambda x: x[0] - 49 * np.log(x[0])])
def test_a_loss_may_fail_far_out(loss):
    assert_moments(GibbsPosterior(Flat(1), loss).sample(rng=0), 50, math.sqrt(50))
    cloud = GibbsPosterior(Gaussian([0.0], 1e3), loss).sample_smc(rng=0)
    assert abs(cloud.mean()[0] - 50) < 1


@pytest.mark.parametrize("compile_it", [numba.njit, lambda function: function])
def test_but_not_where_the_posterior_lies(compile_it):
    with pytest.raises(ZeroDivisionError):
        GibbsPosterior(Flat(1), compile_it(lambda x: x[0] ** 2 / 2 + 0 / int(x[0] < 2.5))).sample(rng=0)
    with pytest.raises(ValueError, match="NaN"):
        GibbsPosterior(Flat(1), compile_it(lambda x: x[0] ** 2 / 2 if x[0] < 2.5 else math.nan)).sample(rng=0)


@pytest.mark.parametrize(
    ("prior", "loss"),
    [
        (Flat(2), lambda x: x[0] ** 2),
        (Flat(2), lambda x: (x[0] + 3 * x[1] - 1) ** 2),
        (Flat(1), lambda x: -x[0]),
        (Flat(1), lambda x: 0.3 * math.log1p(x[0] ** 2)),
        (Flat(2), EmpiricalRisk([[1.0, 2.0], [2.0, 4.0]], [1.0, 2.0])),
        (Flat(2), EmpiricalRisk([[1.0, 0.2], [-1.0, 0.5], [2.0, -1.0]], [1, -1, 1], "logistic")),
        (Box([0.0, 0.0], np.inf), QuadraticLoss([[1.0, 0.0], [0.0, 0.0]], [0.0, 0.0])),
        (Box([0.0, 0.0], np.inf), lambda x: x[0]),
    ],
)
def test_a_posterior_that_does_not_integrate_is_refused(prior, loss):
    with pytest.raises(ValueError, match="does not integrate"):
        GibbsPosterior(prior, loss).sample(rng=0)


@pytest.mark.parametrize("prior", [Flat(2), Box([0.0, 0.0], np.inf)], ids=repr)
def test_what_an_improper_prior_cannot_give_is_refused_by_name(prior):
    risk = EmpiricalRisk(np.eye(2), [1.0, 1.0])
    uses = prior.sample, prior.stream, prior.source, GibbsPosterior(prior, risk).sample_smc
    for use in (*uses, lambda: SMC(prior), lambda: OnlineEWA(prior), lambda: certify(prior, risk)):
        with pytest.raises(ValueError, match=f"{type(prior).__name__}.* is improper"):
            use()


SCALES = np.geomspace(0.1, 10, 150)


class WithGradient:
    def evaluate_many(self, points):
        return self.gradient_many(points)[0]

    def gradient_many(self, points):
        return np.logaddexp(points / SCALES, -points / SCALES).sum(axis=1), np.tanh(points / SCALES) / SCALES


def jax_loss():
    jnp = pytest.importorskip("jax.numpy")
    return {"loss": from_jax(lambda x, scales: jnp.logaddexp(x / scales, -x / scales).sum()), "data": SCALES}


def torch_loss():
    torch = pytest.importorskip("torch")
    return {"loss": from_torch(lambda x, scales: torch.logaddexp(x / scales, -x / scales).sum()), "data": SCALES}


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda: {"loss": WithGradient()}, jax_loss, torch_loss])
def test_a_gradient_in_many_dimensions_with_unequal_scales(make):
    draws = GibbsPosterior(Flat(150), **make()).sample(rng=0)
    assert_moments(draws, 0.0, SCALES * math.pi / 2)  # the hyperbolic secant law
    statistics = draws.to_arviz().sample_stats
    assert (
        draws.method == "hmc" and not statistics["diverging"].any() and (statistics["energy"] > -statistics["lp"]).all()
    )


def test_a_gradient_of_the_wrong_shape_is_named():
    class Wrong(WithGradient):
        def gradient_many(self, points):
            return np.ones(len(points)), points.T[:1]

    with pytest.raises(TypeError, match="gradient_many must return the shapes"):
        GibbsPosterior(Flat(150), Wrong()).sample(rng=0)


@numba.njit
def two_groups(x, y):
    total = 0.0
    for value in y:
        total -= np.logaddexp(
            math.log(0.52) - 0.005 * (value - x[0]) ** 2, math.log(0.48) - 0.005 * (value - x[1]) ** 2
        )
    return total


@pytest.mark.slow
@pytest.mark.parametrize("prior", [Box([0, 0], 1e4), Gaussian([0, 0], 1e4), L2Ball(2, 1e4)], ids=repr)
def test_both_labellings_of_a_mixture_far_from_zero_are_weighed(prior):
    rng = np.random.default_rng(2)
    y = np.append(rng.normal(1000, 10, 60), rng.normal(1060, 10, 40))
    grid = np.stack(np.meshgrid(*[np.arange(985.0, 1075, 0.5)] * 2), axis=-1).reshape(-1, 2)
    exact = naive.gibbs(np.array([two_groups(x, y) for x in grid]))[0] @ (grid[:, 0] < grid[:, 1])
    for seed in range(4):
        values = GibbsPosterior(prior, two_groups, data=y).sample(rng=seed).values
        assert abs((values[..., 0] < values[..., 1]).mean() - exact) < 0.04


@pytest.mark.parametrize("seed", range(3))
def test_a_density_that_is_infinite_on_a_bound(seed):
    draws = GibbsPosterior(Box([0], 1), lambda x: 0.5 * np.log(x[0]) - 9.5 * np.log1p(-x[0])).sample(rng=seed)
    assert stats.kstest(draws.values.ravel()[::4], stats.beta(0.5, 10.5).cdf).pvalue > 1e-3


@pytest.mark.slow
def test_newtons_method_starts_a_correlated_law_in_many_dimensions_with_no_gradient():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 50)) @ rng.normal(size=(50, 50)), rng.normal(size=200)
    draws = GibbsPosterior(Flat(50), numba.njit(half_squares), data=(X, y)).sample(rng=0)
    assert "importance sampling around the one mode" in draws.plan.start
    assert_moments(draws, np.linalg.lstsq(X, y)[0], np.linalg.norm(np.linalg.pinv(X), axis=1))
