"""The vector kernels of the task losses, against their slow twins."""

import numpy as np
import pytest

from ewa import EWALL, Chebyshev, Fourier, GaussianEWA, OnlineGradient
from ewa.paper.within_task import TASK, Tasks
from samplers import L1Sphere
from tests import naive

TWINS = {Chebyshev: naive.chebyshev, Fourier: naive.fourier}
THETAS = L1Sphere(3).sample(21, rng=0)


def stream(lengths, offset=0.0):
    rng = np.random.default_rng(1)
    return [(X := rng.uniform(-1, 1, (n, 3)), offset + np.sin(2 * X[:, 0]) + 0.3 * rng.normal(size=n)) for n in lengths]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["mix", "prequential"])
@pytest.mark.parametrize("dictionary", [Chebyshev(2), Chebyshev(8), Fourier(3)], ids=repr)
def test_task_losses(dictionary, kind, dtype):
    tasks, scale = stream([1, 7, 131]), 1 / np.arange(1, dictionary.size + 1)
    table = np.array([(len(y), 0, 1 / len(y), 0.0, y @ y) for _, y in tasks], TASK)
    X, y = (np.concatenate(part).astype(dtype) for part in zip(*tasks, strict=True))
    found = GaussianEWA(dictionary, scale=scale, zeta=2.0).task_losses(THETAS, Tasks(X, y, table), kind == "mix")
    twin, basis = naive.mix_loss if kind == "mix" else naive.prequential_loss, TWINS[type(dictionary)]
    expected = sum(twin(basis(THETAS @ X.T, dictionary.size), y, scale, 2.0) for X, y in tasks)
    np.testing.assert_allclose(found, expected, rtol=1e-4 if dtype is np.float32 else 1e-9)


@pytest.mark.parametrize(("rows", "offset", "zeta"), [(20_000, 0.0, 5.0), (200, 1e4, 5.0), (200, 0.0, 1e6)])
def test_long_tasks_large_offsets_and_low_noise_keep_their_precision(rows, offset, zeta):
    ((X, y),), links = stream([rows], offset), GaussianEWA(Chebyshev(2), scale=[1e4 if offset else 1, 1], zeta=zeta)
    learner = EWALL(L1Sphere(3), links, eta=zeta * rows, task_loss="mix", rng=0)
    learner.learn_task(X, y)
    found = learner.posterior.loss.evaluate_many(THETAS)
    expected = zeta * rows * naive.mix_loss(naive.chebyshev(THETAS @ X.T, 2), y, links.scale, zeta)
    assert np.ptp(found - expected) < 0.05


@pytest.mark.parametrize("loss", sorted(naive.LOSSES.keys() - {"zero_one"}))
def test_online_gradient(loss):
    ((X, y),) = stream([60])
    y = naive.labels(loss, np.sign(y)) if loss in ("logistic", "hinge", "poisson") else 3 * y
    expected = naive.gradient_predictions(naive.chebyshev(X[:, 0], 8), y, naive.LOSSES[loss], 1.5, 0.3)
    for given in (loss, naive.LOSSES[loss]):
        found = OnlineGradient(Chebyshev(8), radius=1.5, step=0.3, loss=given).run(X[:, 0], y)
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_online_gradient_refuses_a_loss_with_no_slope():
    with pytest.raises(ValueError, match="zero_one loss has none"):
        OnlineGradient(Chebyshev(2), radius=1, step=0.3, loss="zero_one")


def test_gaussian_predictions():
    ((X, y),) = stream([40])
    phi = naive.fourier(X[:, 0], 3)
    found = GaussianEWA(Fourier(3), scale=0.7, zeta=3.0).run(X[:, 0], y)
    np.testing.assert_allclose(found, naive.ridge_predictions(phi, y, 0.7, 3.0), atol=1e-10)
    found = GaussianEWA(Fourier(3), scale=2.0, zeta=1.5, loss="logistic").run(X[:, 0], np.sign(y))
    np.testing.assert_allclose(found, naive.laplace_predictions(phi, np.sign(y), 2.0, 1.5), atol=1e-6)
