"""Targets and arguments at the edges: boundaries, extreme rates, forbidden points, and one or many dimensions."""

import re

import numba
import numpy as np
import pytest
from scipy import stats

from samplers import Gaussian, GibbsPosterior, L1Ball, L1Sphere, QuadraticLoss, SparseL1Sphere
from tests import naive

pytestmark = pytest.mark.slow
METHODS = ["metropolis", "slice", "hmc", "emcee"]
every_method = pytest.mark.parametrize("method", METHODS)
with_smc = pytest.mark.parametrize("method", [*METHODS, "smc"])


@numba.njit
def zero(x):
    return 0.0


@numba.njit
def no_slope(x):
    return np.zeros(len(x))


@numba.njit
def bowl(x):
    return (x[0] - 0.3) ** 2 + (x[1] + 0.1) ** 2


@numba.njit
def bowl_slope(x):
    slope = np.zeros(len(x))
    slope[0], slope[1] = 2 * (x[0] - 0.3), 2 * (x[1] + 0.1)
    return slope


@numba.njit
def to_vertex(x):
    norm = 0.0
    for value in x:
        norm += abs(value)
    if norm > 1 + 1e-12:
        raise RuntimeError("called outside the ball")
    return -x[0]


@numba.njit
def vertex_slope(x):
    slope = np.zeros(len(x))
    slope[0] = -1.0 + 0.0 * to_vertex(x)
    return slope


@numba.njit
def nan_in_a_corner(x):
    return np.nan if x[0] > 0.86 else 0.0


@numba.njit
def half_forbidden(x):
    return np.inf if x[0] < 0 else 0.0


def replicates(posterior, method, statistic, draws=2048, **options):
    """Independent estimates of the mean of a statistic."""
    if method == "smc":
        clouds = [posterior.sample_smc(256, rng=seed) for seed in range(24)]
        return [cloud.weights @ statistic(cloud.values) for cloud in clouds]
    return naive.batch_means(statistic(posterior.sample(draws, method=method, rng=0, **options).values))


def norm(x):
    return abs(x).sum(axis=-1)


@pytest.mark.parametrize("method", [*METHODS, "smc", "auto"])
@pytest.mark.parametrize("dim", [1, 5, 20])
def test_a_zero_loss_gives_the_prior(method, dim):
    posterior = GibbsPosterior(L1Ball(dim, 2.0), zero, gradient=no_slope)
    if method == "auto":
        posterior = GibbsPosterior(L1Ball(dim, 2.0), QuadraticLoss(np.zeros((dim, dim)), np.zeros(dim)))
    naive.assert_mean(replicates(posterior, method, norm, 1024), 2 * dim / (dim + 1), largest_error=0.1 / dim)


@with_smc
def test_an_optimum_on_a_vertex(method):
    # Near the vertex the ball is a cone, so rate * (1 - x0) is Gamma(d).
    posterior = GibbsPosterior(L1Ball(4), to_vertex, 1e4, gradient=vertex_slope)
    naive.assert_mean(replicates(posterior, method, lambda x: 1e4 * (1 - x[..., 0])), 4, largest_error=0.15)


@pytest.mark.parametrize("method", ["auto", "smc"])
def test_a_linear_loss_on_the_quadratic_path(method):
    posterior = GibbsPosterior(L1Ball(4), QuadraticLoss(np.zeros((4, 4)), [1, 0, 0, 0]), 1e4)
    naive.assert_mean(replicates(posterior, method, lambda x: 1e4 * (1 - x[..., 0])), 4, largest_error=0.15)


@pytest.mark.parametrize("method", [*METHODS, "auto"])
@pytest.mark.parametrize("init", [[1.0, 0.0], [-0.4, 0.6], [0.5, 0.5 + 5e-13]])
def test_a_start_local_times(method, init):
    posterior = GibbsPosterior(L1Ball(2), bowl, 200, gradient=bowl_slope)
    if method == "auto":
        posterior = GibbsPosterior(L1Ball(2), QuadraticLoss(2 * np.eye(2), [0.6, -0.2]), 200)
    naive.assert_mean(replicates(posterior, method, lambda x: x, 512, init=init), [0.3, -0.1], largest_error=0.004)


@with_smc
@pytest.mark.parametrize("rate", [0, 1e-300, 1e8, 1e15])
def test_extreme_rates(method, rate):
    posterior = GibbsPosterior(L1Ball(2), bowl, rate, gradient=bowl_slope)
    found = replicates(posterior, method, lambda x: max(rate, 1) * ((x - [0.3, -0.1]) ** 2).sum(axis=-1), 512)
    naive.assert_mean(found, 1 if rate > 1 else 1 / 3 + 0.1, largest_error=0.08)


@pytest.mark.parametrize("rate", [1e8, 1e15])
@pytest.mark.parametrize("method", ["auto", "smc"])
def test_extreme_rates_on_the_quadratic_path(method, rate):
    posterior = GibbsPosterior(L1Ball(2), QuadraticLoss(2 * np.eye(2), [0.6, -0.2]), rate)
    found = replicates(posterior, method, lambda x: rate * ((x - [0.3, -0.1]) ** 2).sum(axis=-1))
    naive.assert_mean(found, 1, largest_error=0.08)


@with_smc
@pytest.mark.parametrize("loss", [nan_in_a_corner, nan_in_a_corner.py_func], ids=["numba", "python"])
@pytest.mark.parametrize("init", [None, [0.0, 0.0]])
def test_nan_is_an_error_that_names_the_point(method, loss, init):
    with pytest.raises(ValueError, match="NaN") as caught:
        replicates(GibbsPosterior(L1Ball(2), loss, gradient=no_slope), method, norm, init=init)
    assert float(re.search(r"x = \[\s*([^,]+),", str(caught.value))[1]) > 0.86


@with_smc
@pytest.mark.parametrize("rate", [0.0, 1.0])
def test_infinity_forbids_a_point(method, rate):
    posterior = GibbsPosterior(L1Ball(2), half_forbidden, rate, gradient=no_slope)
    found = replicates(posterior, method, lambda x: np.stack([x[..., 0], x[..., 0] < 0], axis=-1), 1024)
    naive.assert_mean(found, [1 / 3, 0], largest_error=0.02)


@pytest.mark.parametrize("method", ["auto", "smc"])
@pytest.mark.parametrize("prior", [L1Sphere(1), SparseL1Sphere(1)], ids=repr)
def test_a_sphere_of_two_points(prior, method):
    found = replicates(GibbsPosterior(prior, to_vertex, 0.7), method, lambda x: x)
    naive.assert_mean(found, np.tanh(0.7), largest_error=0.03)


@pytest.mark.parametrize("method", [*METHODS, "auto"])
@pytest.mark.parametrize("warmup", [0, 1, 9, 300])
def test_one_chain_one_draw_and_short_warm_ups(method, warmup):
    posterior = GibbsPosterior(L1Ball(2), QuadraticLoss(np.eye(2), [0.3, 0.0]))
    values = posterior.sample(1, chains=1, warmup=warmup, method=method, rng=0).values
    assert values.shape == (1, 1, 2) and posterior.prior.contains(values).all()


@pytest.mark.parametrize("method", [*METHODS, "smc"])
@pytest.mark.parametrize("prior", [L1Ball(2), L1Sphere(2)], ids=repr)
def test_a_symmetric_target_is_folded(method, prior):
    loss = QuadraticLoss([[-8.0, 3.0], [3.0, 2.0]], [0, 0])
    grid = naive.ball_grid([1, 1], 1, 300) if isinstance(prior, L1Ball) else naive.circle_grid(2000)
    weights, _ = naive.gibbs(2 * (grid @ loss.A * grid).sum(axis=1))
    found = replicates(GibbsPosterior(prior, loss, 4.0, symmetric=True), method, lambda x: x)
    naive.assert_mean(found, weights @ (grid * np.sign(grid[:, :1])), 5e-4, largest_error=0.01)


@pytest.mark.filterwarnings("error::samplers.MixingWarning")
@pytest.mark.parametrize("kind", ["quadratic", "gradient"])
def test_a_thousand_dimensions_give_the_law(kind):
    prior = L1Ball(1000)
    posterior = GibbsPosterior(prior, QuadraticLoss(np.zeros((1000, 1000)), np.zeros(1000)))
    if kind == "gradient":
        posterior = GibbsPosterior(Gaussian(np.zeros(1000), 1.0), bowl, 50.0, gradient=bowl_slope)
    x = posterior.sample(256, chains=2, rng=0).values
    if kind == "quadratic":
        naive.assert_mean(naive.batch_means(norm(x) ** 1000, 16), 0.5, largest_error=0.1)
    else:
        naive.assert_mean(naive.batch_means(x[..., 0], 16), 30 / 101, largest_error=0.02)
        assert stats.kstest(x[:, -1, 2:].ravel(), stats.norm.cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": [0.9, 0.9]}, "outside the prior"),
        ({"init": [0.1, 0.1, 0.1]}, "init must have the shape"),
        ({"init": [-0.1, 0.1]}, r"\+inf at the init"),
        ({"chains": 0}, "chains must"),
        ({"warmup": -1}, "warmup must"),
        ({"draws": 10**9}, "limit"),
        ({"out": np.empty((4, 10, 2))}, "out must"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        GibbsPosterior(L1Ball(2), half_forbidden).sample(**options)


@pytest.mark.parametrize(
    ("posterior", "method", "message"),
    [
        (GibbsPosterior(L1Ball(101), zero), "emcee", "above 100 dimensions"),
        (GibbsPosterior(Gaussian([0], 1), QuadraticLoss([[-2]], [0])), "auto", "no such law"),
        (GibbsPosterior(L1Ball(2), lambda x: np.inf), "auto", r"\+inf at all"),
        (GibbsPosterior(L1Ball(2), lambda x: x), "auto", "one number"),
        (GibbsPosterior(L1Ball(2), zero, gradient=lambda x: x[:1]), "hmc", "gradient must return"),
        (GibbsPosterior(L1Ball(2), zero, gradient=lambda x: x * np.nan), "hmc", "NaN"),
    ],
)
def test_an_impossible_request_names_its_cause(posterior, method, message):
    with pytest.raises((ValueError, TypeError), match=message):
        posterior.sample(method=method, rng=0)
