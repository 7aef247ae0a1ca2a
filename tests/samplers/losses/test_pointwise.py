"""Losses of one prediction."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samplers import EmpiricalRisk, GibbsPosterior, L1Ball, Loss
from tests import naive

CASES = [(name, ()) for name in naive.LOSSES] + [("huber", (0.3,)), ("pinball", (0.9,))]


@pytest.mark.parametrize(("name", "parameters"), CASES)
def test_values_and_slopes(name, parameters):
    rng, loss = np.random.default_rng(0), Loss(name, *parameters)
    p, y = np.r_[rng.normal(0, 2, 99), 700, -700], naive.labels(name, rng.choice([-1.0, 1.0], 101))

    def twin(p, y):
        return naive.LOSSES[name](p, y, *parameters)

    np.testing.assert_allclose(loss(p, y), twin(p, y), rtol=1e-13, atol=1e-15)
    np.testing.assert_allclose(loss.derivative(p, y), naive.slope(twin, p, y), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("loss", "bound", "lipschitz"),
    [
        (Loss("squared"), 25, 10),
        (Loss("absolute"), 5, 1),
        (Loss("huber", 0.5), 2.375, 0.5),
        (Loss("pinball", 0.2), 4, 0.8),
        (Loss("logistic"), np.log1p(np.exp(2)), 1 / (1 + np.exp(-2))),
        (Loss("hinge"), 3, 1),
        (Loss("poisson"), np.exp(2), np.exp(2)),
        (Loss(lambda p, y: (p - y) ** 4), 625, 500),
    ],
)
def test_bound_and_lipschitz_constant(loss, bound, lipschitz):
    assert (loss.bound(2, 3), loss.lipschitz(2, 3)) == pytest.approx((bound, lipschitz))


CONVEX = [case for case in CASES if case[0] != "zero_one"]


@given(st.sampled_from(CONVEX), st.floats(-3, 3), st.floats(-3, 3), st.sampled_from([-1.0, 1.0]))
def test_a_loss_is_bounded_lipschitz_and_above_its_tangents(case, p, q, y):
    loss = Loss(case[0], *case[1])
    y = max(y, 0) if loss.name == "poisson" else y
    assert 0 <= loss(p, y) <= loss.bound(3)
    assert loss.derivative(p, y) * (q - p) - 1e-12 <= loss(q, y) - loss(p, y) <= loss.lipschitz(3) * abs(q - p) + 1e-12


def test_a_loss_written_for_single_numbers():
    loss = Loss(lambda p, y: p - y if p > y else 2 * (y - p))
    assert loss([[1.0], [-1.0]], [0.0, 2.0]).tolist() == [[1, 2], [2, 6]]
    np.testing.assert_allclose(loss.derivative([1.0, -1.0], 0.0), [1, -2])


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Loss("square"), "one of 'squared'"),
        (lambda: Loss("squared", 2), "no parameter"),
        (lambda: Loss("pinball", 1), "between 0 and 1"),
        (lambda: Loss("huber", 0), "above 0"),
        (lambda: Loss("hinge").check_labels(np.array([1, 0])), r"y\[1\] is 0"),
        (lambda: Loss(lambda p, y: p * np.nan)([2.0], [1.0]), "NaN for the prediction 2"),
        (lambda: Loss(lambda p, y: p.sum())([1.0, 2.0], 1.0), "one value for each"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_a_function_of_single_numbers_may_return_a_constant_for_one_row():
    assert EmpiricalRisk([[1.0]], [5.0], lambda p, y: 2.0 if abs(p - y) > 1 else abs(p - y))([0.0]) == 2.0


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "sweep", "smc"])
def test_a_compiled_loss_may_forbid_predictions(method):
    """Its slope is NaN there, which is no fault of the loss."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(21, 4))
    y = X @ [0.4, -0.3, 0, 0] + 0.2 * rng.normal(size=21)
    risk = EmpiricalRisk(X, y, numba.njit(lambda p, y: np.inf if abs(p - y) > 1.2 else abs(p - y)))
    posterior = GibbsPosterior(L1Ball(4), risk, 10.5)
    x = naive.prior_draws(posterior.prior, 400_000, rng)
    errors = abs(x @ X.T - y)
    weights, _ = naive.gibbs(np.where(errors.max(axis=1) > 1.2, np.inf, 10.5 * errors.mean(axis=1)))
    if method == "smc":
        means = [posterior.sample_smc(rng=seed).mean() for seed in range(16)]
    else:
        means = [posterior.sample(method=method, rng=seed).values.mean(axis=(0, 1)) for seed in range(16)]
    naive.assert_mean(means, weights @ x, np.sqrt(weights**2 @ (x - weights @ x) ** 2), largest_error=0.01)
