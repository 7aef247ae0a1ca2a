"""The PAC-Bayes bound, against closed forms and the true risk."""

import numba
import numpy as np
import pytest
from scipy import special

from samplers import EmpiricalRisk, Gaussian, L1Ball, L1Sphere, QuadraticLoss, Simplex, certify

pytestmark = pytest.mark.slow
NOISE = 0.4


def classified(rows, rng):
    X = rng.normal(size=(rows, 3))
    return EmpiricalRisk(X, np.sign(X[:, 0] + NOISE * rng.normal(size=rows)), "zero_one")


def true_risk(cloud):
    """Two Gaussians differ in sign with the chance of their angle over pi."""
    cosines = cloud.values[:, 0] / np.linalg.norm(cloud.values, axis=1) / np.hypot(1, NOISE)
    return cloud.weights @ np.arccos(cosines) / np.pi


def bernoulli_kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def test_kl_of_a_gaussian_posterior():
    @numba.njit
    def clipped_far_away(prediction, y):
        return min((prediction - y) ** 2 / 100, 1.0)

    y = np.random.default_rng(0).normal(1.5, 0.5, 2000)
    found = certify(Gaussian([0.0], 1.0), EmpiricalRisk(np.ones((len(y), 1)), y, clipped_far_away), rng=0)
    variance = 1 / (1 + found.rate / 50)
    mean = (1 - variance) * y.mean()
    assert found.kl > 1
    assert found.kl == pytest.approx((variance + mean**2 - 1 - np.log(variance)) / 2, abs=0.1)
    assert found.risk == pytest.approx((np.mean((y - mean) ** 2) + variance) / 100, rel=0.01)


def test_the_rate_is_the_best_by_quadrature():
    """In two dimensions the zero-one risk depends on the angle alone, which is uniform under this prior."""
    risk = classified(300, np.random.default_rng(0))
    risk = EmpiricalRisk(risk.X[:, :2], risk.y, "zero_one")
    angles = np.linspace(0, 2 * np.pi, 20_000, endpoint=False)
    risks = (np.column_stack([np.cos(angles), np.sin(angles)]) @ risk.X.T * risk.y <= 0).mean(axis=1)

    def exact(rate):
        weights = special.softmax(-rate * risks)
        kl, trials = special.rel_entr(weights, 1 / len(angles)).sum(), np.linspace(0, 1, 10_001)
        allowed = bernoulli_kl(weights @ risks, trials) <= (kl + np.log(2 * np.sqrt(300) / 0.05)) / 300
        return kl, trials[allowed].max()

    found = certify(Gaussian([0, 0], 1), risk, rng=0)
    assert found.kl == pytest.approx(exact(found.rate)[0], abs=0.15)
    best = min(exact(rate)[1] for rate in np.geomspace(1, 3000, 60))
    assert best < found.bound < best + 0.01


@pytest.mark.parametrize("prior", [Gaussian(np.zeros(3), 1), L1Sphere(3)], ids=["gaussian", "sphere"])
def test_600_rows_give_a_close_bound(prior):
    found = certify(prior, classified(600, np.random.default_rng(0)), rng=0)
    assert 0 < found.bound - true_risk(found.cloud) < 0.1
    assert "independent" in str(found) and f"{found.bound:.4f}" in str(found)


def test_the_bound_holds_as_often_as_it_promises():
    """The forecasts and y are independent fair coins, so a mixture x has the true risk (1 + |x|^2)/4."""
    risks = []
    for seed in range(200):
        coins = np.random.default_rng(seed).integers(2, size=(40, 6))
        found = certify(Simplex(5), EmpiricalRisk(coins[:, :5], coins[:, 5]), rng=seed)
        risks.append((found.risk, found.cloud.weights @ (1 + (found.cloud.values**2).sum(axis=1)) / 4, found.bound))
    empirical, true, bound = np.transpose(risks)
    assert np.mean(true > bound) <= 0.05
    assert np.mean(true > empirical) > 0.5  # so the empirical risk would not serve


def test_forecasts_in_the_unit_interval_may_use_the_squared_loss():
    X = np.random.default_rng(0).random((400, 3))
    assert certify(Simplex(3), EmpiricalRisk(X, X[:, 0]), rng=0).bound < 0.05


@pytest.mark.parametrize(
    ("prior", "risk", "delta", "message"),
    [
        (L1Ball(2), EmpiricalRisk(np.eye(2), [1, -1], "hinge"), 0.05, r"in \[0, 1\], but for row 0 .* loss is 2"),
        (L1Ball(2), EmpiricalRisk(np.eye(2), [1, 1], lambda p, y: p * y / 2), 0.05, "loss is -0.5"),
        (Gaussian([0, 0], 1e-3), EmpiricalRisk(np.eye(2), [0, 0]), 0.05, "the squared loss is unbounded"),
        (L1Ball(2), QuadraticLoss(np.eye(2), [0, 0]), 0.05, "must be an EmpiricalRisk"),
        (L1Ball(2), EmpiricalRisk(np.eye(2), [1, -1], "zero_one"), 1.0, "delta must lie between 0 and 1"),
    ],
)
def test_refusals(prior, risk, delta, message):
    with pytest.raises((ValueError, TypeError), match=message):
        certify(prior, risk, delta=delta)
