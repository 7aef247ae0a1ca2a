"""The built-in losses of a parameter."""

import numpy as np
import pytest

from samplers import EmpiricalRisk, Gaussian, GibbsPosterior, L1Ball, Loss, QuadraticLoss
from samplers.toolkit import Energy, Term
from tests import naive


@pytest.mark.parametrize("dim", [1, 3, 17])
def test_quadratic_loss_and_its_merging(dim):
    rng = np.random.default_rng(0)
    (A, B), (a, b, x) = rng.normal(size=(2, dim, dim)), rng.normal(size=(3, dim))
    one, two = QuadraticLoss(A, a, 2.0), QuadraticLoss(B, b)
    assert one(x) == pytest.approx(x @ A @ x / 2 - a @ x + 2)
    assert one.merge(0.5, two, 3.0)(x) == pytest.approx(0.5 * one(x) + 3 * two(x))
    np.testing.assert_allclose(one.gradient_many(x[None])[1][0], (A + A.T) @ x / 2 - a)


@pytest.mark.parametrize("name", [*naive.LOSSES, "own"])
@pytest.mark.parametrize(("rows", "dim"), [(1, 1), (16, 2), (37, 5)])
def test_risk_and_its_gradient(name, rows, dim):
    rng, twin = np.random.default_rng(0), naive.LOSSES.get(name, lambda p, y: np.cosh(p - y))
    X, y, points = rng.normal(size=(rows, dim)), rng.choice([-1.0, 1.0], rows), rng.normal(size=(4, dim))
    y = naive.labels(name, y)
    risk = EmpiricalRisk(X, y, twin if name == "own" else name)
    kernel, expected = risk.times(1.0), twin(points @ X.T, y).mean(axis=1)
    np.testing.assert_allclose([kernel.evaluate_many(points), [risk(x) for x in points]], [expected] * 2, rtol=1e-11)
    if name == "zero_one":  # a gradient of 0 would mislead HMC
        assert not Energy(Term(kernel, 1.0, False)).differentiable
    else:
        losses, gradients = kernel.gradient_many(points)
        np.testing.assert_allclose(losses, expected, rtol=1e-11)
        np.testing.assert_allclose(gradients, naive.slope(twin, points @ X.T, y) @ X / rows, atol=1e-6)


@pytest.mark.parametrize("method", ["auto", "metropolis", "hmc", "smc"])
def test_the_squared_risk_survives_a_large_offset_of_y(method):
    noise, offset = np.random.default_rng(0).normal(size=50), 1e8
    posterior = GibbsPosterior(Gaussian([offset], 1.0), EmpiricalRisk(np.ones((50, 1)), offset + noise), rate=25.0)
    if method == "smc":
        cloud = posterior.sample_smc(4096, rng=0)
        found = cloud.mean()[0] - offset, cloud.std()[0]
    else:
        x = posterior.sample(method=method, rng=0).values - offset
        found = x.mean(), x.std()
    assert found == pytest.approx((noise.sum() / 51, 51**-0.5), abs=0.02)


def test_a_loss_without_its_rows_is_refused():
    with pytest.raises(TypeError, match=r"as EmpiricalRisk\(X, y, Loss\('hinge'\)\)"):
        GibbsPosterior(L1Ball(2), Loss("hinge"), data=(np.eye(2), np.ones(2)))


def read_only(array):
    array = array.astype(float)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "change", [read_only, np.asfortranarray, lambda a: np.repeat(a, 2, axis=0)[::2], np.float32, np.int32]
)
def test_the_layout_of_the_input_does_not_matter(change):
    def sample(X, y, init):
        return GibbsPosterior(L1Ball(2, 3), EmpiricalRisk(X, y, "absolute")).sample(20, rng=0, init=init).values

    arrays = [np.arange(12.0).reshape(6, 2) % 5, np.arange(6.0), np.eye(4, 2)]
    changed = [change(array) for array in arrays]
    np.testing.assert_array_equal(sample(*changed), sample(*(array.copy() for array in arrays)))
    assert all(map(np.array_equal, changed, arrays))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: QuadraticLoss(np.eye(3), [0, 0]), r"A must have the shape \(2, 2\)"),
        (lambda: EmpiricalRisk(np.eye(2), [0, np.nan]), r"y\[1\] is NaN"),
        (lambda: EmpiricalRisk(np.eye(2), [0, 1], "logistic"), "labels -1 and 1"),
        (lambda: EmpiricalRisk(np.eye(2), [0, 1], "zero_one"), "labels -1 and 1"),
        (lambda: EmpiricalRisk(np.eye(2), [2, -1], "poisson"), r"counts of 0 or more, but y\[1\] is -1"),
        (lambda: GibbsPosterior(L1Ball(3), QuadraticLoss(np.eye(2), [0, 0])), "2 coordinates, but the prior has 3"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(ValueError, match=message):
        action()


@pytest.mark.parametrize("width", [1e-7, 0.02, 5.0])
def test_errors_are_counted_rightly_however_close_the_points_lie(width):
    rng = np.random.default_rng(0)
    X, y, weights = rng.integers(-3, 4, (600, 3)), rng.choice([-1, 1], 600), rng.exponential(size=600)
    points = ([1.0, -1.0, 0.5] + width * rng.standard_t(2, (100, 3))) * rng.lognormal(size=(100, 1))
    points[:3] = [[0, 0, 0], [1, -1, 0.5], [-2, 2, -1]]
    found = EmpiricalRisk(X, y, "zero_one", weights=weights).times(600.0).evaluate_many(points)
    np.testing.assert_allclose(found, (points @ X.T * y <= 0) @ weights, rtol=1e-12)
