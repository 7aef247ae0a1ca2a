import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from dcml_bridge import GibbsLearner, RLMLearner, SGDLearner, SGLDLearner
from tests import naive

RNG = np.random.default_rng(0)
X, PHI = RNG.normal(size=(12, 2)), np.array([0.5, -1.0])
Y = X @ [1.0, 0.5] + RNG.normal(size=12)
LABELS = np.digitize(Y, [-0.5, 0.5])
RISKS = {
    "squared": (Y, PHI, lambda w: np.mean((X @ w - Y) ** 2)),
    "logistic": (np.sign(Y), PHI, lambda w: np.logaddexp(0, -np.sign(Y) * (X @ w)).mean()),
    "softmax": (LABELS, np.outer(PHI, [1, 0, 2]), lambda w: -log_softmax(X @ w, axis=1)[np.arange(12), LABELS].mean()),
}


def gradient(risk, w):
    return np.reshape(
        [(risk(w + h) - risk(w - h)) / 2e-6 for h in 1e-6 * np.eye(w.size).reshape(-1, *w.shape)], w.shape
    )


@pytest.mark.parametrize("rows", [12, 1])
def test_gibbs_is_the_closed_form_gaussian(rows):
    A, y, strength, rate = X[:rows], Y[:rows], 2.0, 5.0
    covariance = np.linalg.inv(2 * rate / rows * A.T @ A + rate / strength * np.eye(2))
    mean = covariance @ (2 * rate / rows * y @ A + rate / strength * PHI)
    naive.assert_mean(
        [GibbsLearner().learn(A, y, PHI, strength, rate=rate, rng=k) for k in range(30)], mean, largest_error=0.005
    )
    errors = (
        np.array([GibbsLearner(output="draw").learn(A, y, PHI, strength, rate=rate, rng=k) for k in range(2000)]) - mean
    )
    naive.assert_mean(errors, 0)
    naive.assert_mean(errors[:, :, None] * errors[:, None], covariance, largest_error=0.02)


@pytest.mark.parametrize("loss", ["logistic", "own", "softmax"])
@pytest.mark.slow
def test_gibbs_against_quadrature(loss):
    line = np.linspace(-6, 6, 401)
    grid = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    # Two softmax classes whose weights differ by w are the logistic model, with twice the prior variance on w.
    variance, y = 1.5 * (2 if loss == "softmax" else 1), np.sign(Y)
    weights, _ = naive.gibbs(
        6 * np.logaddexp(0, -y * (grid @ X.T)).mean(axis=1) + ((grid - PHI) ** 2).sum(axis=1) / (2 * variance)
    )
    learner, phi, read = GibbsLearner("logistic"), PHI, lambda w: w
    if loss == "own":
        learner = GibbsLearner(naive.LOSSES["logistic"], gradient=lambda p, y: -y * expit(-y * p), draws=200)
    if loss == "softmax":
        learner, phi, y, read = GibbsLearner("softmax"), np.outer(PHI, [0, 1]), y > 0, lambda w: w @ [-1, 1]
    found = [read(learner.learn(X, y, phi, 9.0, rate=6.0, rng=k)) for k in range(12)]
    naive.assert_mean(found, weights @ grid, largest_error=0.04)
    if loss == "logistic":
        draws = learner.posterior(X, y, phi, 9.0, rate=6.0).sample(4000, rng=0)
        naive.assert_mean(naive.batch_means(draws.values**2), weights @ grid**2, largest_error=0.06)
        assert draws.to_arviz().posterior["x"].shape == (4, 4000, 2)


@pytest.mark.parametrize("loss", RISKS)
def test_rlm_finds_the_minimum(loss):
    y, phi, risk = RISKS[loss]
    best = minimize(lambda v: risk(v.reshape(phi.shape)) + ((v - phi.ravel()) ** 2).sum() / 6, phi.ravel(), tol=1e-9).x
    np.testing.assert_allclose(RLMLearner(loss).learn(X, y, phi, 3.0).ravel(), best, atol=1e-3)


@pytest.mark.parametrize("loss", RISKS)
def test_sgd_averages_its_iterates(loss):
    (y, phi, risk), iterates = RISKS[loss], []
    for _ in range(5):
        w = iterates[-1] if iterates else phi
        iterates.append(w - 0.2 * gradient(risk, w))
    np.testing.assert_allclose(SGDLearner(loss, steps=5).learn(X, y, phi, 1.0), np.mean(iterates, axis=0), atol=1e-7)


def test_one_noisy_step():
    plain = SGDLearner(steps=1).learn(X, Y, PHI, 0.3)
    naive.assert_mean([SGDLearner(steps=1, batch=1).learn(X, Y, PHI, 0.3, rng=k) for k in range(1000)], plain)
    noise = np.array([SGLDLearner(steps=1, rate=4.0).learn(X, Y, PHI, 0.3, rng=k) for k in range(1000)]) - plain
    naive.assert_mean(noise**2, 2 * 0.3 / 4, largest_error=0.01)


def test_constants():
    m, d, L, alpha, sigma = 100, 4, 3.0, 2.0, (100 * 4) ** -0.25 / 3**0.5
    expected = {
        GibbsLearner(): (1 / (alpha * m * sigma**2), L * sigma * 2),
        RLMLearner(): (4 * L**2 / (alpha * m), 0),
        SGDLearner(steps=5): (L**2 * (1 / 5 + 2 / m) / alpha, 0),
        SGLDLearner(steps=5, rate=8.0): (L**2 * (1 / 5 + 2 / m) / alpha, d / 8),
    }
    for learner, pair in expected.items():
        constants = learner.constants(m, d, L, alpha)
        assert (constants.kappa**2, constants.floor) == pytest.approx(pair)


def test_refusals():
    with pytest.raises(ValueError, match="'softmax', 'squared'"):
        RLMLearner("sqared")
    with pytest.raises(ValueError, match="zero_one loss has none"):
        SGDLearner("zero_one")
    with pytest.raises(ValueError, match="labels 0 to 2"):
        RLMLearner("softmax").learn(X, LABELS + 1, np.zeros((2, 3)), 1.0)
    with pytest.raises(ValueError, match="labels -1 and 1"):
        RLMLearner("logistic").learn(X, Y > 0, PHI, 1.0)
    with pytest.raises(ValueError, match="diverged"):
        SGDLearner().learn(X, Y, PHI, 1e12)
