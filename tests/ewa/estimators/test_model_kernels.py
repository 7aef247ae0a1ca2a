"""The filter and the index's loss, against one large Gaussian process and other slow twins."""

import copy

import numpy as np
import pytest
from scipy import optimize, special, stats
from scipy.linalg import block_diag

from ewa import SingleIndexClassifier, SingleIndexRegressor
from ewa.estimators.index_loss import IndexLoss
from ewa.estimators.variances import best_dof
from samplers import L1Sphere
from tests import naive

RNG = np.random.default_rng(0)
X, TASKS = RNG.normal(size=(127, 3)), RNG.choice(5, 127, p=[0.6, 0.3, 0.05, 0.03, 0.02])
Y = TASKS * X[:, 0] + np.cos(X[:, 1]) + 0.3 * (1 + TASKS) * RNG.normal(size=127)
REFRESHED = 114  # the rows after these come through the online update alone


def learned(estimator, y, rows):
    model = estimator(random_state=0).partial_fit(X[:rows], y[:rows], tasks=TASKS[:rows])._model
    assert model.rows_at.refresh == REFRESHED
    return model


def links(index):
    return naive.chebyshev(index / np.sqrt(index**2 + 4), 8)


def kernels(model, name):
    """The prior covariances of all rows' signals, in units of the noise: the common part, and the tasks' own."""
    structure, x = model.structures[name], model.scaling.standardised(X)
    design = structure.design
    phi = np.column_stack([np.ones(len(x)), *(links(x @ theta)[:, 1:] for theta in design.thetas), x[:, design.slopes]])
    return (phi / structure.ridge()) @ phi.T, (TASKS[:, None] == TASKS) * ((phi * design.deviation_variances) @ phi.T)


def conditioned(signal, noise, y, row):
    """The mean and variance of one row's signal, given the first len(y) rows."""
    gain = np.linalg.solve(signal[: len(y), : len(y)] + np.diag(noise), signal[: len(y), row])
    return gain @ y, signal[row, row] - gain @ signal[: len(y), row]


@pytest.mark.parametrize("name", ["single", "linear", "multi"])
def test_the_filter_is_exact_bayes(name):
    model = learned(SingleIndexRegressor, Y, len(Y))
    structure, signal = model.structures[name], sum(kernels(model, name))
    smoother = np.linalg.solve(signal + np.eye(len(Y)), signal)
    mean, variance = structure.predict(model.history, X, model.history.codes_of(TASKS)).T
    np.testing.assert_allclose(mean, smoother @ model.past().y, atol=1e-7)
    np.testing.assert_allclose(variance, structure.noise * (1 + np.diag(smoother)), rtol=1e-6)


@pytest.mark.parametrize("name", ["slopes", "multi_noise"])
def test_a_tasks_own_noise_scales_its_rows_and_its_deviation(name):
    model = learned(SingleIndexRegressor, Y, REFRESHED)
    structure, codes, y = model.structures[name], model.history.codes_of(TASKS), model.scaling.standardised_y(Y)
    misfits = structure.misfits.values.copy()
    scales = ((structure.noise_dof + misfits[:, 0]) / (structure.noise_dof + misfits[:, 1]))[codes]
    assert np.ptp(scales) > 0.2
    common, own = kernels(model, name)
    for row in range(REFRESHED, len(Y)):
        mean, variance = conditioned(common + scales * own, scales[:REFRESHED], y[:REFRESHED], row)
        twin = copy.deepcopy(model)
        twin.history.append(X[[row]], Y[[row]], [TASKS[row]])
        found = twin.structures[name].learn(twin.history, y[[row]])[0]
        variance = structure.noise * (variance + scales[row])
        np.testing.assert_allclose(found, [mean, variance], rtol=1e-6)
        added = twin.structures[name].misfits.values[codes[row]] - misfits[codes[row]]
        np.testing.assert_allclose(added, [scales[row] * (y[row] - mean) ** 2 / variance, 1], rtol=1e-6)


@pytest.mark.parametrize("dof", [3.0, 8.0, 30.0])
def test_the_law_of_the_tasks_noise_is_found(dof):
    scales = stats.invgamma.rvs(dof / 2, scale=dof / 2, size=4000, random_state=0)
    assert best_dof(scales * stats.chi2.rvs(20, size=4000, random_state=1), np.full(4000, 20.0)) == dof


@pytest.mark.parametrize("name", ["single", "linear", "multi"])
def test_the_classifiers_filter_adds_one_laplace_site_a_row(name):
    y = (Y[0] < Y).astype(float)
    model = learned(SingleIndexClassifier, y, REFRESHED)
    structure, signal = model.structures[name], sum(kernels(model, name))
    responses, weights = map(list, structure.sites.values.T)
    expected = []
    for row in range(REFRESHED, len(y)):
        mean, variance = conditioned(signal, 1 / np.array(weights), np.array(responses), row)
        expected.append(special.expit(mean / np.sqrt(1 + np.pi * variance / 8)))
        mode = optimize.brentq(lambda s, m=mean, v=variance, y=y[row]: s - m - v * (y - special.expit(s)), -50, 50)
        p = special.expit(mode)
        weights.append(max(p * (1 - p), abs(y[row] - p) / 10))
        responses.append(mode + (y[row] - p) / weights[-1])
    model.history.append(X[REFRESHED:], y[REFRESHED:], TASKS[REFRESHED:].tolist())
    np.testing.assert_allclose(structure.learn(model.history, y[REFRESHED:])[:, 0], expected, atol=1e-6)


def test_the_index_loss_is_the_evidence():
    model = learned(SingleIndexRegressor, Y, len(Y))
    loss, thetas, expected = IndexLoss.of(model.structures["single"], model.past()), L1Sphere(3).sample(19, rng=0), []
    x, y, _, counts = loss.rows
    for theta in thetas:
        phi = links(x @ theta / np.sqrt(theta @ loss.covariance @ theta))
        own = block_diag(*((part / loss.task_ridge) @ part.T for part in np.split(phi, np.cumsum(counts)[:-1])))
        covariance = loss.noise * (np.eye(len(y)) + own + (phi / loss.common_ridge) @ phi.T)
        expected.append((y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(covariance)[1]) / 2)
    assert np.ptp(loss.evaluate_many(thetas) - expected) < 0.01 < np.ptp(expected)
