"""The filter and the index's loss, against one large Gaussian process."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from ewa import SingleIndexRegressor
from ewa.model.index_loss import IndexLoss
from samplers import L1Sphere
from tests import naive


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    X, tasks = rng.normal(size=(120, 3)), rng.choice(5, 120, p=[0.6, 0.3, 0.05, 0.03, 0.02])
    y = tasks * X[:, 0] + np.cos(X[:, 1]) + 0.3 * rng.normal(size=120)
    return SingleIndexRegressor(random_state=0).partial_fit(X, y, tasks=tasks)._engine, X, tasks


def links(index):
    return naive.chebyshev(index / np.sqrt(index**2 + 4), 8)


@pytest.mark.parametrize("name", ["single", "linear", "multi"])
def test_the_filter_is_exact_bayes(fitted, name):
    engine, X, tasks = fitted
    structure, x = engine.structures[name], engine.scaling.standardised(X)
    design = structure.design
    phi = np.column_stack([np.ones(120), *(links(x @ theta)[:, 1:] for theta in design.thetas), x[:, design.slopes]])
    signal = (phi / structure.ridge()) @ phi.T + (tasks[:, None] == tasks) * ((phi * design.local) @ phi.T)
    smoother = np.linalg.solve(signal + np.eye(120), signal)
    assert engine.refreshed < engine.seen  # so some rows came through the online update
    mean, variance = structure.predict(engine.history, X, np.array([engine.history.codes[task] for task in tasks])).T
    np.testing.assert_allclose(mean, smoother @ engine.past().y, atol=1e-7)
    np.testing.assert_allclose(variance, structure.noise * (1 + np.diag(smoother)), rtol=1e-6)


def test_the_index_loss_is_the_evidence(fitted):
    engine = fitted[0]
    loss, thetas, expected = IndexLoss.of(engine.structures["single"], engine.past()), L1Sphere(3).sample(19, rng=0), []
    for theta in thetas:
        phi = links(loss.X @ theta / np.sqrt(theta @ loss.covariance @ theta))
        own = block_diag(*((part / loss.local) @ part.T for part in np.split(phi, np.cumsum(loss.counts)[:-1])))
        covariance = loss.noise * (np.eye(120) + own + (phi / loss.common) @ phi.T)
        expected.append((loss.y @ np.linalg.solve(covariance, loss.y) + np.linalg.slogdet(covariance)[1]) / 2)
    assert np.ptp(loss.evaluate_many(thetas) - expected) < 0.01 < np.ptp(expected)
