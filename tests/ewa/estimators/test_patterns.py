"""Periodic tables, trends, large values that keep coming, and the frame of the coming dates."""

import numpy as np
import pandas as pd
import pytest

import ewa

pytestmark = pytest.mark.filterwarnings("ignore:a y far")
# The spacing, the rows in a cycle, the cycles that are learned, and the horizon.
PERIODS = {"hourly": ("h", 168, 6, 168), "daily": ("D", 7, 20, 28), "monthly": ("MS", 12, 8, 24)}


def model(**settings):
    return ewa.SingleIndexRegressor(**{"task_column": "shop", "particles": 16, "random_state": 0} | settings)


def rmse(predictions, y):
    return np.sqrt(np.mean((predictions - y) ** 2))


def periodic(name, closed, seed=0, zone=None):
    """Counts of two shops, each with its own pattern. Returns X, the means, y, and the number of rows to learn."""
    freq, cycle, cycles, horizon = PERIODS[name]
    rng, times = (
        np.random.default_rng(seed),
        pd.date_range("2024-03-04", periods=cycle * cycles + horizon, freq=freq, tz=zone),
    )
    pattern = rng.uniform(0.3, 2, (cycle, 2)) * [200, 40] * (rng.random((cycle, 2)) > 0.35 * closed)
    slots = (24 * times.day_of_week + times.hour) if name == "hourly" else np.arange(len(times)) % cycle
    means = pattern[slots].ravel()
    X = pd.DataFrame({"date": times.repeat(2), "shop": ["a", "b"] * len(times)})
    return X, means, rng.poisson(means), 2 * cycle * cycles


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("name", PERIODS)
def test_a_periodic_table_is_forecast_better_than_by_its_last_cycle(name, closed):
    X, means, y, n = periodic(name, closed)
    fitted = model().fit(X[:n], y[:n])
    forecast, last_cycle = fitted.predict(X[n:]), np.resize(y[n - 2 * PERIODS[name][1] : n], len(X) - n)
    assert rmse(forecast, means[n:]) < 0.8 * rmse(last_cycle, means[n:])
    assert forecast[means[n:] == 0].max(initial=0) < 0.02 * means.mean()
    assert fitted.score(X[:n], y[:n]) > 0.95


def test_the_pattern_keeps_to_the_wall_clock_and_a_price_still_counts():
    X, means, _, n = periodic("hourly", closed=True, zone="Europe/Paris")
    rng = np.random.default_rng(1)
    X["price"] = rng.uniform(1, 2, len(X))
    means = means * np.exp(1.5 - X.price.to_numpy())
    y = rng.poisson(means)
    fitted, is_open = model().fit(X[:n], y[:n]), means[n:] > 0
    without_price = means / np.exp(1.5 - X.price.to_numpy())
    assert rmse(fitted.predict(X[n:]), means[n:]) < 0.3 * rmse(without_price[n:], means[n:])
    lower, upper = fitted.predict_interval(X[n:]).T
    assert 0.8 < ((lower <= y[n:]) & (y[n:] <= upper))[is_open].mean() < 0.97


def test_a_trend_that_bends_is_followed():
    rng = np.random.default_rng(0)
    slopes = np.where(np.arange(112)[:, None] < 70, 1, -1) * rng.uniform(1, 3, 4)
    means = (500 + slopes.cumsum(axis=0)).ravel()
    X = pd.DataFrame({"year": np.arange(112).repeat(4), "shop": list("abcd") * 112})
    y = means + rng.normal(size=448)
    forecast = model(time_column="year").fit(X[:400], y[:400]).predict(X[400:])
    assert rmse(forecast, means[400:]) < 0.6 * rmse(np.tile(y[396:400], 12), means[400:])


@pytest.mark.parametrize("row", [3, 100])
def test_a_typo_in_a_periodic_table_changes_little(row):
    X, means, y, n = periodic("daily", closed=True)
    errors = [
        rmse(model().fit(X[:n], one[:n]).predict(X[n:]), means[n:]) for one in (y, np.where(X.index == row, 1e7, y))
    ]
    assert errors[1] < errors[0] + np.sqrt(means.mean()) / 10


@pytest.mark.parametrize("is_dated", [False, True])
@pytest.mark.parametrize("share", [0.005, pytest.param(0.02, marks=pytest.mark.slow), 0.05])
def test_rare_large_values_are_a_part_of_the_mean(share, is_dated):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": np.arange(8400) % 8, "risk": rng.normal(size=8400)})
    X = X.assign(date=pd.date_range("2024-01-01", periods=1050).repeat(8)) if is_dated else X
    chances = share * np.exp(0.5 * X.risk - 0.125)
    y = 1 + 50 * (rng.random(8400) < chances) + 0.3 * rng.normal(size=8400)
    y[1000] = 1e6
    fitted = model().fit(X[:8000], y[:8000])
    assert fitted.predict(X[8000:]).mean() == pytest.approx(1 + 50 * chances[8000:].mean(), rel=0.15)
    assert fitted.describe().set_aside.index.tolist() == [1000]


@pytest.mark.parametrize("is_dated", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_large_values_that_keep_coming_in_one_task_of_many_are_no_outliers(is_dated):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": np.arange(6000) % 30, "x": rng.normal(size=6000)})
    X = X.assign(date=pd.date_range("2024-01-01", periods=200).repeat(30)) if is_dated else X
    y = 1 + 0.3 * rng.normal(size=6000)
    y[30 * np.array([11, 35, 62, 80, 109, 131, 158, 177])] += 50  # all in shop 0
    y[3001] = 1e4
    coming = X[-30:].assign(date=pd.Timestamp("2024-07-19")) if is_dated else X[-30:]
    fitted = model().fit(X, y)
    forecasts = fitted.predict(coming)
    assert fitted.describe().set_aside.index.tolist() == [3001]
    assert forecasts[1:].max() + 0.2 < forecasts[0] < y[::30].mean()  # eight values leave it drawn towards the others
    assert forecasts[1:] == pytest.approx(1, abs=0.15)


def test_one_day_in_the_wrong_unit_is_one_mistake():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=61).repeat(10), "shop": np.arange(610) % 10})
    y = (100 + X.shop + rng.normal(size=610)) * np.where(X.index // 10 == 40, 1000, 1)
    assert rmse(model().fit(X[:600], y[:600]).predict(X[600:]), 100 + np.arange(10)) < 1


def test_the_future_has_what_never_changes_and_can_be_predicted():
    X = pd.DataFrame({"date": pd.bdate_range("2024-01-01", periods=32).repeat(2), "shop": [7, 8] * 32, "item": "tea"})
    X = X.assign(
        town=["York", "Hull"] * 32, size=[1.5, 4.0] * 32, opened=pd.to_datetime(["2001-02-03", "1999-09-09"] * 32)
    )
    X["price"] = np.arange(64) % 5
    fitted = model(task_column=["shop", "item"], structure="single").fit(X[:60], X.price[:60] + X["size"][:60])
    future = fitted.future(2)
    assert future.price.isna().all()
    future["price"] = X.price[60:].to_numpy()
    pd.testing.assert_frame_equal(future[X.columns], X[60:].reset_index(drop=True), check_dtype=False)
    np.testing.assert_array_equal(fitted.predict(future), fitted.predict(X[60:]))
    with pytest.raises(ValueError, match="no time"):
        model(time_column=None, structure="single").fit(X, X.price).future(1)


def test_the_future_of_an_index_of_dates_and_of_text_with_summer_time():
    days = pd.date_range("2023-01-01", periods=26, freq="MS", tz="Europe/Paris")
    X, y = pd.DataFrame({"x": np.arange(24.0) % 5}, index=days[:24]), np.arange(24.0)
    assert model(task_column=None, structure="single").fit(X, y).future(2).index.tolist() == days[24:].tolist()
    as_text = X.assign(date=days[:24].astype(str)).reset_index(drop=True)
    assert model(task_column=None, structure="single").fit(as_text, y).future(2).date.tolist() == days[24:].tolist()
