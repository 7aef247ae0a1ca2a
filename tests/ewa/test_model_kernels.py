"""The filter and the index's loss, against one large Gaussian process and other slow twins."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from scipy.linalg import block_diag

from ewa import SingleIndexClassifier, SingleIndexRegressor
from ewa.model.clock import Clock, Dates
from ewa.model.features import Drift
from ewa.model.fitting.drift import Residuals, fill_errors, likeliest_drift
from ewa.model.fitting.index_loss import IndexLoss
from ewa.model.fitting.index_search import Resources
from ewa.model.history import Batch, History
from ewa.model.kalman import JUMP, SIZE, SQUARES, WEIGHT
from ewa.model.kalman import ROWS as ROW_COUNT
from ewa.model.model import Model
from ewa.model.variances import best_dof
from samplers import L1Sphere
from tests import naive

RNG = np.random.default_rng(0)
ROWS, REFRESHED = 145, 121  # the rows between these come through the online update alone
X, TASKS = RNG.normal(size=(ROWS, 3)), RNG.choice(5, ROWS, p=[0.6, 0.3, 0.05, 0.03, 0.02])
X[:2] = [[3.5], [-3.5]]  # so that no later row lies beyond the range
Y = TASKS * X[:, 0] + np.cos(X[:, 1]) + 0.3 * (1 + TASKS) * RNG.normal(size=ROWS)


TIMES = RNG.choice([0.2, 1, 1, 3], ROWS).cumsum() * 20_000  # uneven, and over many weeks


def batch(y, rows=slice(None), dated=False):
    found = Batch.undated(X.copy(), y, TASKS.tolist())
    found.details["time"], found.details["is_dated"] = TIMES * dated, dated
    return found[rows]


def learned(estimator, y, rows, dated=False):
    model = Model.start(np.arange(3), estimator._likelihood, False, None, 0, Clock(dated, dated))
    model.learn(batch(y, slice(rows), dated), Resources(256, 1, None))
    assert model.rows_at.refresh == REFRESHED
    return model


def learn_next(model, name, y, rows, dated=False, weights=1.0):
    """One structure's means and standard deviations for these rows, which it learns."""
    new = batch(y, rows, dated)
    new.details["weight"] = weights
    model.history.append(new)
    arrivals = model._arrivals(new, Dates.of(new.times))
    return model.structures[name].learn(model.history, arrivals, np.full(len(new), np.inf))


def links(index):
    return naive.chebyshev(index / np.sqrt(index**2 + 4), 8)


def drift_kernel(drift, tasks, steps=None):
    """By the rows' times in steps, or else by their places in their tasks."""
    steps = np.tril(tasks[:, None] == tasks).sum(axis=1) if steps is None else steps
    return drift.variance * drift.persistence ** np.abs(steps[:, None] - steps)


def harmonics(times):
    cycles = [(1, 4), (7, 3), (365.2425, 6)]
    phases = [2 * np.pi * k * times / (86_400 * days) for days, count in cycles for k in range(1, count + 1)]
    return np.sqrt(2) * np.column_stack([wave(phase) for phase in phases for wave in (np.sin, np.cos)])


def kernels(model, name):
    """The prior covariances of all rows' signals, in units of the noise: the common part, and the tasks' own."""
    structure, x = model.structures[name], model.scaling.standardised(X)
    design, same_task = structure.design, TASKS[:, None] == TASKS
    phi = np.column_stack(
        [
            np.ones(len(x)),
            *(links(x @ theta)[:, 1:] for theta in design.thetas),
            harmonics(TIMES)[:, design.harmonics],
            x[:, design.slopes],
        ]
    )
    jumps = structure.sites.values[:, JUMP]
    after = np.tril(same_task)[:, : len(jumps)]
    drifts = drift_kernel(design.drift, TASKS, TIMES / design.step if design.step else None)
    own = (phi * design.deviation_variances) @ phi.T + drifts + (after * jumps) @ after.T
    return (phi / structure.ridge) @ phi.T, same_task * own


def conditioned(signal, noise, y, row):
    """The mean and variance of one row's signal, given the first len(y) rows."""
    gain = np.linalg.solve(signal[: len(y), : len(y)] + np.diag(noise), signal[: len(y), row])
    return gain @ y, signal[row, row] - gain @ signal[: len(y), row]


def test_an_index_that_has_hardly_varied_is_not_extrapolated_far():
    model = SingleIndexRegressor(structure="single").fit([[0.0, 0.0], [1.0, 1.0]], [0.0, 1.0])
    structure = model._state.model.structures["single"]
    structure.directions = np.array([[1.0, -0.999]])
    structure.solve(model._state.model.past())
    assert -1 < model.predict([[1.05, 0.5]])[0] < 2


@pytest.mark.parametrize(("name", "dated"), [("single", False), ("linear", False), ("multi", False), ("multi", True)])
@pytest.mark.parametrize("drift", [Drift(), Drift(0.8, 2.0)])
def test_the_filter_is_exact_bayes_given_the_sites(name, dated, drift):
    y = Y + 40 * (TASKS == 0) * (np.arange(ROWS) > REFRESHED + 5)  # a step, whose first rows look outliers
    model = learned(SingleIndexRegressor, y, REFRESHED, dated)
    structure = model.structures[name]
    structure.drift = drift
    structure.solve(model.past())
    given = np.linspace(3, 0.3, ROWS - REFRESHED) if dated else 1.0
    found = learn_next(model, name, y, slice(REFRESHED, ROWS), dated, given)
    responses, weights, jumps, trusts = structure.sites.values.T
    np.testing.assert_allclose(weights[REFRESHED:], given * trusts[REFRESHED:])
    assert jumps.any() and trusts.min() < 0.1
    signal, units = sum(kernels(model, name)), structure.units
    for row in range(REFRESHED, ROWS):
        mean, variance = conditioned(signal, 1 / weights[:row], responses[:row], row)
        deviation = np.sqrt(structure.noise * (1 + variance - jumps[row]))  # a row's own jump is not foreseen
        expected = [units.centre + units.scale * mean, units.scale * deviation]
        np.testing.assert_allclose(found[row - REFRESHED], expected, rtol=1e-5, atol=1e-6)


def test_the_rows_of_a_date_are_each_forecast_from_the_earlier_dates_at_their_distance():
    model = learned(SingleIndexRegressor, Y, REFRESHED, dated=True)
    structure = model.structures["seasonal"]
    structure.drift, structure.noise_dof = Drift(0.8, 2.0), np.inf
    structure.solve(model.past()._replace(harmonics=np.arange(8, 14)))
    responses, weights, _, _ = structure.sites.values.T
    signal, units = sum(kernels(model, "seasonal")), structure.units
    rows = batch(Y, slice(REFRESHED, ROWS), dated=True)
    model.history.append(rows)
    one_date = Dates(np.zeros(len(rows), int), np.full(len(rows), len(rows)))
    arrivals = model._arrivals(rows, one_date)
    last_times = pd.Series(TIMES[:REFRESHED]).groupby(TASKS[:REFRESHED]).last()[rows.labels].to_numpy()
    queries = arrivals.queries._replace(times=rows.times, elapsed=rows.times - last_times)
    found = structure.learn(model.history, arrivals._replace(queries=queries), np.full(len(rows), np.inf))
    for row in range(REFRESHED, ROWS):
        mean, variance = conditioned(signal, 1 / weights, responses, row)
        expected = [units.centre + units.scale * mean, units.scale * np.sqrt(structure.noise * (1 + variance))]
        np.testing.assert_allclose(found[row - REFRESHED], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["slopes", "multi_noise", "relative"])
def test_a_tasks_own_noise_and_size_scale_its_rows_and_its_deviation(name):
    y = (Y + 10) * 5.0**TASKS if name == "relative" else Y
    model = learned(SingleIndexRegressor, y, REFRESHED)
    structure, codes = model.structures[name], model.history.codes_of(TASKS)
    tallies, units, (responses, weights, _, _) = structure.tallies.values, structure.units, structure.sites.values.T
    scales = ((structure.noise_dof + tallies[:, SQUARES]) / (structure.noise_dof + tallies[:, ROW_COUNT]))[codes]
    sizes = (tallies[:, SIZE] / model.history.counts)[codes] if name == "relative" else np.ones(ROWS)
    assert np.ptp(scales * sizes) > 0.2
    common, own = kernels(model, name)
    for row in np.unique(TASKS[REFRESHED:], return_index=True)[1] + REFRESHED:  # each task's next
        noises = scales[:REFRESHED] / weights
        mean, variance = conditioned(common + scales * own, noises, responses / sizes[:REFRESHED], row)
        deviation, unit = np.sqrt(structure.noise * (variance + scales[row])), units.scale * sizes[row]
        found = learn_next(copy.deepcopy(model), name, y, slice(row, row + 1))[0]
        np.testing.assert_allclose(found, [units.centre + unit * mean, unit * deviation], rtol=1e-6)


def test_the_errors_under_a_drift_are_those_of_its_gaussian_process():
    history, drift, sites = History.of(batch(Y, dated=True)), Drift(0.7, 3.0), np.zeros((ROWS, 4))
    sites[:, WEIGHT], sites[50, JUMP] = np.linspace(0.5, 1, ROWS), 9.0
    errors, variances = np.empty((2, ROWS))
    fill_errors(
        drift,
        Residuals(Y, sites, Clock(step=1e5).steps(history.elapsed), np.ones(5), 2.0),
        history.lists,
        errors,
        variances,
    )
    after = (np.arange(ROWS) >= 50) & (TASKS[50] == TASKS)
    signal = (TASKS[:, None] == TASKS) * (2.0 + drift_kernel(drift, TASKS, TIMES / 1e5) + 9.0 * np.outer(after, after))
    lower = np.linalg.cholesky(signal + np.diag(1 / sites[:, WEIGHT]))
    np.testing.assert_allclose(variances, lower.diagonal() ** 2)
    np.testing.assert_allclose(errors, np.linalg.solve(lower, Y) * lower.diagonal(), atol=1e-9)


@pytest.mark.parametrize("truth", [Drift(), Drift(0.6, 2.0), Drift(0.97, 5.0)])
def test_the_likeliest_drift_is_near_the_true_one(truth):
    rng, tasks = np.random.default_rng(0), np.repeat(np.arange(40), 500)
    times = rng.choice([0.25, 1, 1.75], 500).cumsum()
    kernel, steps = drift_kernel(truth, np.zeros(500), times) + np.eye(500) + 1, np.tile(np.diff(times, prepend=0), 40)
    values = (rng.normal(size=(40, 500)) @ np.linalg.cholesky(kernel).T).ravel()
    sites = np.tile([0.0, 1, 0, 1], (len(values), 1))
    lists, found = History.of(Batch.undated(values[:, None], values, tasks.tolist())).lists, Drift()
    for _ in range(3):
        found = likeliest_drift(found, Residuals(values, sites, steps, np.ones(40), 1.0), lists, len(values))
    assert 1 - found.persistence == pytest.approx(1 - truth.persistence, rel=0.25)
    assert found.variance == pytest.approx(truth.variance, rel=0.25)


@pytest.mark.parametrize("dof", [3.0, 8.0, 30.0])
def test_the_law_of_the_tasks_noise_is_found(dof):
    scales = stats.invgamma.rvs(dof / 2, scale=dof / 2, size=4000, random_state=0)
    assert best_dof(scales * stats.chi2.rvs(20, size=4000, random_state=1), np.full(4000, 20.0)) == dof


@pytest.mark.parametrize("name", ["single", "linear", "multi"])
def test_the_classifiers_filter_adds_one_laplace_site_a_row(name):
    y = (Y[0] < Y).astype(float)
    model = learned(SingleIndexClassifier, y, REFRESHED)
    structure, signal = model.structures[name], sum(kernels(model, name))
    responses, weights = map(list, structure.sites.values.T[:2])
    expected = []
    for row in range(REFRESHED, len(y)):
        mean, variance = conditioned(signal, 1 / np.array(weights), np.array(responses), row)
        expected.append(special.expit(mean / np.sqrt(1 + np.pi * variance / 8)))
        mode = optimize.brentq(lambda s, m=mean, v=variance, y=y[row]: s - m - v * (y - special.expit(s)), -50, 50)
        p = special.expit(mode)
        weights.append(max(p * (1 - p), abs(y[row] - p) / 10))
        responses.append(mode + (y[row] - p) / weights[-1])
    np.testing.assert_allclose(learn_next(model, name, y, slice(REFRESHED, ROWS))[:, 0], expected, atol=1e-6)


def test_the_index_loss_is_the_evidence():
    model = learned(SingleIndexRegressor, Y, len(Y))
    loss = IndexLoss.of(model.structures["single"], model.past(), np.arange(3))
    thetas, expected = L1Sphere(3).sample(19, rng=0), []
    x, y, weights, counts = loss.rows
    for theta in thetas:
        phi = links(x @ theta / np.sqrt(theta @ loss.covariance @ theta))
        own = block_diag(*((part / loss.task_ridge) @ part.T for part in np.split(phi, np.cumsum(counts)[:-1])))
        covariance = loss.noise * (np.diag(1 / weights) + own + (phi / loss.common_ridge) @ phi.T)
        expected.append((y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(covariance)[1]) / 2)
    assert np.ptp(loss.evaluate_many(thetas) - expected) < 0.01 < np.ptp(expected)
