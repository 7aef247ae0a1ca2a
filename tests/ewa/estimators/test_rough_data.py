"""Wild values, tasks of unequal size, counts, trends and steps."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from ewa import SingleIndexRegressor

pytestmark = pytest.mark.filterwarnings("ignore:a y far")


def model():
    return SingleIndexRegressor(random_state=0)


def rmse(predictions, y):
    return np.sqrt(np.mean((predictions - y) ** 2))


def interleaved(rows, tasks, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(rows, 3)), np.arange(rows) % tasks


@pytest.mark.parametrize(
    ("row", "outliers"),
    [(500, 99_999.0), *(pytest.param(*case, marks=pytest.mark.slow) for case in ((0, 1e9), (12, -1e9), (900, 1e100)))],
)
@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
def test_one_outlier_is_named_and_changes_little(row, outliers, learn):
    rng, X, tasks = interleaved(2000, 8)
    y = 50 + 10 * tasks + 8 * np.tanh(X @ [1, -0.5, 0]) + rng.normal(size=2000)
    clean = getattr(model(), learn)(X[:1000], y[:1000], tasks=tasks[:1000])
    y[row] = outliers
    with pytest.warns(UserWarning, match=rf"set aside: row {row} \(y"):
        spoiled = getattr(model(), learn)(X[:1000], y[:1000], tasks=tasks[:1000])
    errors, widths = zip(
        *(
            (rmse(one.predict(X, tasks=tasks)[1000:], y[1000:]), np.diff(one.predict_interval(X, tasks=tasks)).mean())
            for one in (clean, spoiled)
        ),
        strict=True,
    )
    assert errors[1] < 1.05 * errors[0] and widths[1] < 1.1 * widths[0]
    assert spoiled.describe().set_aside.index.tolist() == [row]
    np.testing.assert_allclose(spoiled.index_, clean.index_, atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("outliers", [99_999, 1e9])
def test_a_typo_in_a_public_table(public_data, outliers):
    table = pd.read_csv(public_data / "tables" / "bike_hourly.csv")[:6000]
    others = table.index != 2000
    errors = [
        (model().learn_rows(table.iloc[:, 2:], y, tasks=table.task).predictions - y)[others][300:]
        for y in (table.y, table.y.where(others, outliers))
    ]
    assert np.mean(errors[1] ** 2) < 1.1 * np.mean(errors[0] ** 2)


@pytest.mark.parametrize("level", [10, pytest.param(0, marks=pytest.mark.slow)])
def test_a_small_task_beside_large_ones(level):
    rng, X, tasks = interleaved(2400, 6)
    y = 10.0**tasks * (level + X @ [2, -1, 0.5] + 0.5 * rng.normal(size=2400))
    fitted = model().fit(X[:1200], y[:1200], tasks=tasks[:1200])
    for task in range(6):
        new = np.flatnonzero(tasks == task)[200:]
        lower, upper = fitted.predict_interval(X[new], tasks=task).T
        assert rmse(fitted.predict(X[new], tasks=task), y[new]) < 0.6 * 10.0**task
        assert 0.8 <= np.mean((lower <= y[new]) & (y[new] <= upper)) <= 0.97


def test_counts_get_no_negative_forecast_and_intervals_that_fit_each_task():
    rng, X, tasks = interleaved(4800, 8)
    means = np.geomspace(1, 300, 8)[tasks] * np.exp(0.5 * X[:, 0] - 0.3 * X[:, 1])
    y = rng.poisson(means)
    result = model().learn_rows(X, y, tasks=tasks)
    lower, upper = result.intervals.T
    assert result.predictions.min() >= 0 and lower[1:].min() >= 0
    assert pd.Series((lower <= y) & (y <= upper)).groupby(tasks).mean().between(0.8, 0.97).all()
    for task in range(8):
        late = np.flatnonzero(tasks == task)[300:]
        assert np.abs(result.predictions - y)[late].mean() < 1.2 * np.abs(means - y)[late].mean()


@pytest.mark.parametrize("seed", range(6))
def test_intervals_after_fit_hold_their_level(seed):
    rng = np.random.default_rng(seed)
    X, new = rng.normal(size=(1000, 2)), rng.normal(size=(2000, 2))
    lower, upper = model().fit(X, X @ [1, 2] + rng.normal(size=1000)).predict_interval(new).T
    assert 0.88 <= np.mean(norm.cdf(upper - new @ [1, 2]) - norm.cdf(lower - new @ [1, 2])) <= 0.92


def test_quantiles_follow_skewed_noise():
    rng, X, _ = interleaved(8000, 1)
    y = X[:, 0] + rng.gamma(4, size=8000)
    fitted, levels = model().fit(X[:4000], y[:4000]), [0.05, 0.25, 0.5, 0.9, 0.99]
    quantiles = fitted.predict_quantiles(X[4000:], levels)
    np.testing.assert_allclose((y[4000:, None] <= quantiles).mean(axis=0), levels, atol=0.03)
    assert (np.diff(quantiles) > 0).all()
    np.testing.assert_allclose(fitted.predict_quantiles(X[:5], [0.05, 0.95]), fitted.predict_interval(X[:5]))
    with pytest.raises(ValueError, match="between 0 and 1, not 90"):
        fitted.predict_quantiles(X, [0.5, 90])


def test_a_line_goes_on_beyond_its_range():
    days, later = np.arange(200.0)[:, None], np.array([[-100.0], [400.0], [800.0]])
    fitted = model().fit(days, -30 + 2 * days[:, 0] + 5 * np.random.default_rng(0).normal(size=200))
    lower, upper = fitted.predict_interval(later).T
    truth = -30 + 2 * later[:, 0]
    np.testing.assert_allclose(fitted.predict(later), truth, rtol=0.1)
    assert (lower < truth).all() and (truth < upper).all()


@pytest.mark.parametrize(
    "step", [15, pytest.param(-4, marks=pytest.mark.slow), pytest.param(1e3, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("moved", [1, 5])
def test_a_step_is_followed(step, moved):
    rng, X, tasks = interleaved(2000, 5)
    after = (np.arange(2000) >= 1500) & (tasks < moved)
    y = 20 + X[:, 0] + step * after + rng.normal(size=2000)
    predictions = model().learn_rows(X, y, tasks=tasks).predictions
    assert rmse(predictions[1600:][after[1600:]], y[1600:][after[1600:]]) < 1.3


def test_a_drifting_level_is_followed_nearly_as_by_its_kalman_filter():
    rng, X, tasks = interleaved(4000, 4)
    y = X[:, 0] + (0.3 * rng.normal(size=(1000, 4))).cumsum(axis=0).ravel() + rng.normal(size=4000)
    predictions = model().learn_rows(X, y, tasks=tasks).predictions
    best = 1 + (0.09 + np.sqrt(0.09**2 + 4 * 0.09)) / 2
    assert np.mean((predictions - y)[1000:] ** 2) < 1.1 * best


def test_an_interval_beyond_the_range_doubts_the_tasks_own_slope():
    rng = np.random.default_rng(0)
    X, tasks = rng.uniform(0, 1, (1200, 1)), np.arange(1200) % 12
    slopes = np.where(np.arange(12) % 2, 5.0, -5.0)  # which cancel in the common fit
    y = slopes[tasks] * X[:, 0] + 0.1 * rng.normal(size=1200)
    model = SingleIndexRegressor(random_state=0).fit(X, y, tasks=tasks)
    lower, upper = model.predict_interval([[2.0]], tasks=[1])[0]
    assert lower < 5 and upper > 10  # where the line would end if it went flat, and if it went on


def test_a_typo_is_set_aside_after_a_rare_value_has_become_common():
    rng = np.random.default_rng(0)
    rows = np.arange(3000)
    flag = ((rows > 300) & (rows % 101 == 7)) | (rows >= 1500)
    X = np.column_stack([rng.normal(size=len(rows)), flag])
    y = X[:, 0] + 30 * flag + 0.3 * rng.normal(size=len(rows))
    y[2900] += 1000
    result = model().learn_rows(X, y, tasks=rows % 5)
    assert 2900 in result.set_aside
    assert np.sqrt(np.mean((result.predictions - y)[2901:] ** 2)) < 0.4
