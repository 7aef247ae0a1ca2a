"""Dated tables: the order of learning, corrections and late rows, and forecasts further ahead."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import ewa
from ewa import SingleIndexClassifier, SingleIndexRegressor

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:a y far", "ignore:rows replaced")


def model(kind=SingleIndexRegressor, **settings):
    return kind(**{"task_column": "shop", "random_state": 0, "particles": 32} | settings)


def walks(days=80, shops=4, seed=0, freq="D"):
    """Each shop's level is a random walk, and some prices are missing."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=days, freq=freq).repeat(shops)})
    X["shop"], X["price"] = np.tile(np.arange(shops), days), rng.normal(size=len(X)).round(2)
    X["sky"] = rng.choice(["sun", "rain", "fog"], len(X))
    level = 100 + rng.normal(0, 2, (days, shops)).cumsum(axis=0).ravel()
    y = pd.Series(level - 3 * X.price + 2 * (X.sky == "sun") + rng.normal(size=len(X)), name="sales")
    return X.assign(price=X.price.mask(rng.random(len(X)) < 0.05)), y


def said(fitted, X):
    if hasattr(fitted, "predict_proba"):
        return fitted.predict_proba(X)
    return np.column_stack([fitted.predict(X), fitted.predict_interval(X)])


def inside(intervals, y):
    return ((intervals[:, 0] <= y) & (y <= intervals[:, 1])).to_numpy()


@pytest.mark.parametrize("kind", [SingleIndexRegressor, SingleIndexClassifier])
@pytest.mark.parametrize("events", [False, True])
def test_the_order_of_a_dated_table_changes_nothing(kind, events):
    X, y = walks(50)
    X["shop"] = X.shop // 2 if events else X.shop
    y = y if kind is SingleIndexRegressor else X.price.fillna(0) > np.sin(y)
    past = np.arange(180)
    orders = past, past[::-1], np.random.default_rng(0).permutation(past)
    first, *others = (said(model(kind).fit(X.iloc[order], y.iloc[order]), X[180:]) for order in orders)
    for other in others:
        np.testing.assert_array_equal(first, other)


def test_a_table_with_the_newest_row_first_ends_on_the_present_level():
    X = pd.DataFrame({"week": pd.date_range("2015-01-02", periods=201, freq="7D")})
    y = np.where(np.arange(200) < 180, 1000, 700) + np.random.default_rng(0).normal(0, 10, 200)
    assert model(task_column=None).fit(X[:200][::-1], y[::-1]).predict(X[200:]) == pytest.approx(700, abs=20)


@pytest.mark.parametrize("kind", [SingleIndexRegressor, SingleIndexClassifier])
@pytest.mark.parametrize("day", [0, 1, 7, 30])
def test_no_prediction_uses_a_y_of_its_own_date(kind, day):
    X, y = walks(32, 12)
    X["shop"] //= 2
    y = y if kind is SingleIndexRegressor else 1 * (y > 100)
    other, until = y.where(X.index < 12 * day, 1 - y), 12 * (day + 1)
    options = {} if kind is SingleIndexRegressor else {"classes": [0, 1]}
    first, second = (model(kind).learn_rows(X, values, **options) for values in (y, other))
    np.testing.assert_allclose(first.predictions[:until], second.predictions[:until], rtol=1e-9)
    assert np.abs(first.predictions - second.predictions)[until:].max() > 1e-4
    if kind is SingleIndexRegressor:
        np.testing.assert_allclose(first.intervals[:until], second.intervals[:until], rtol=1e-9)


def test_learning_a_date_gives_the_predictions_that_were_made_for_it():
    X, y = walks()
    fitted = model().partial_fit(X[:-4], y[:-4])
    before, result = said(fitted, X[-4:]), fitted.learn_rows(X[-4:], y[-4:])
    np.testing.assert_allclose(before, np.column_stack([result.predictions, result.intervals]), rtol=1e-9)


@pytest.mark.parametrize("change", ["y", "feature", "late", "late on the last date"])
@pytest.mark.parametrize("streamed", [0, 40])
def test_a_correction_or_a_late_row_gives_the_model_of_the_right_table(change, streamed, tmp_path):
    X, y = walks()
    row, wrong_X, wrong_y = (297 if change == "late on the last date" else 101), X.copy(), y.copy()
    wrong_y[row] += 30 * (change == "y")
    wrong_X.loc[row, "price"] = 9.0 if change == "feature" else X.price[row]
    if change.startswith("late"):
        wrong_X, wrong_y = X.drop(row), y.drop(row)

    def trained(X, y):
        fitted = model().fit(X.loc[: 299 - streamed], y.loc[: 299 - streamed])
        return fitted.partial_fit(X.loc[300 - streamed : 299], y.loc[300 - streamed : 299]) if streamed else fitted

    trained(wrong_X, wrong_y).save(tmp_path / "m")
    mended, right = ewa.load(tmp_path / "m"), trained(X, y)
    result = mended.learn_rows(X.loc[[row - 8, row]], y[[row - 8, row]])
    assert result.status.tolist() == ["unchanged", "new" if change.startswith("late") else "replaced"]
    assert mended.n_samples_seen_ == 300
    error = np.sqrt(np.mean((right.predict(X[300:304]) - y[300:304]) ** 2))
    assert np.abs(mended.predict(X[300:]) - right.predict(X[300:])).max() < error / 20


def test_a_replaced_row_is_named_and_a_failed_call_changes_nothing(monkeypatch):
    X, y = walks(40)
    fitted = model().fit(X, y)
    before = said(fitted, X[-4:])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("ewa.model.model.fit_scaling", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        fitted.partial_fit(X[:1], y[:1] + 1)
    np.testing.assert_array_equal(said(fitted.partial_fit(X, y), X[-4:]), before)
    with pytest.warns(UserWarning, match="rows replaced .*: 1 of 1"):
        fitted.partial_fit(X[:1], y[:1] + 1)
    assert fitted.remembered().y[0] == y[0] + 1


def test_events_that_are_alike_are_all_learned():
    fitted = model(SingleIndexClassifier, task_column=None)
    for visit in range(60):
        fitted.learn_one(
            {"date": pd.Timestamp("2025-01-01") + pd.Timedelta(days=visit // 20), "phone": 1}, visit % 9 == 0
        )
    assert fitted.n_samples_seen_ == 60


def test_a_row_that_is_sent_again_with_no_weight_counts_for_nothing():
    X, y = walks(30)
    fitted = model().fit(X, y.mask(X.index == 119, y[119] + 8))
    before, expected = fitted.predict(X[-1:]), model().fit(X[:-1], y[:-1]).predict(X[-1:])
    after = fitted.partial_fit(X[-1:], y[-1:] + 8, [0.0]).predict(X[-1:])
    assert abs(after - expected) < abs(before - expected) / 10


def test_rows_without_a_date_are_learned_and_replace_nothing():
    X, y = walks(30)
    X.loc[[5, 60], "date"] = pd.NaT
    fitted = model().fit(X, y)
    assert fitted.learn_rows(X[59:62], y[59:62] + 1).status.tolist() == ["replaced", "new", "replaced"]


def test_forgetting_and_corrections_go_together():
    X, y = walks(120)
    mended = model(half_life=20).partial_fit(X[:440], y[:440].mask(X.index[:440] == 430, 0.0))
    with pytest.warns(UserWarning, match="too old"):
        assert set(mended.learn_rows(X[:440], y[:440]).status) == {"too old", "unchanged", "replaced"}
    right = model(half_life=20).partial_fit(X[:440], y[:440])
    assert mended.n_samples_seen_ == 440 and len(mended.remembered()) < 200
    assert np.abs(mended.predict(X[440:444]) - right.predict(X[440:444])).max() < 1


@pytest.mark.parametrize("freq", ["D", "B", "MS"])
def test_intervals_follow_their_distance(freq):
    X, y = walks(148, 30, freq=freq)
    fitted = model().fit(X[:3600], y[:3600])
    intervals = fitted.predict_interval(X[3600:])
    effects = (2 * (X.sky == "sun") - 3 * X.price.fillna(0)).to_numpy()
    means = np.tile((y - effects)[3570:3600], 28) + effects[3600:]  # of the walks that may follow the last rows
    deviations = np.sqrt(4 * np.arange(1, 29) + 2).repeat(30)
    coverage = np.diff(norm.cdf(intervals, means[:, None], deviations[:, None])).reshape(4, -1).mean(axis=1)
    assert ((coverage > 0.8) & (coverage < 0.97)).all()
    quantiles = fitted.predict_quantiles(X[-30:], [0.001, 0.05, 0.3, 0.5, 0.95, 0.999])
    assert (np.diff(quantiles) > 0).all()
    np.testing.assert_allclose(quantiles[:, [1, 4]], intervals[-30:])


def test_later_visits_are_covered_at_uneven_distances():
    rng = np.random.default_rng(0)
    gaps = rng.exponential(20, (150, 14)).round() + 1
    days = (rng.integers(0, 200, (150, 1)) + gaps.cumsum(axis=1)).ravel()
    X = pd.DataFrame(
        {"shop": np.arange(150).repeat(14), "visit": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")}
    )
    y = pd.Series((50 + (np.sqrt(gaps) * rng.normal(size=gaps.shape)).cumsum(axis=1)).ravel() + rng.normal(size=len(X)))
    number = X.index % 14
    fitted = model().fit(X[number < 9], y[number < 9])
    for visit in (9, 13):
        assert 0.8 < inside(fitted.predict_interval(X[number == visit]), y[number == visit]).mean() < 0.97


def test_a_noisy_weekday_is_covered_too():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=420).repeat(5), "shop": list("abcde") * 420})
    y = pd.Series(100 + rng.normal(size=len(X)) * np.where(X.date.dt.day_of_week == 0, 3, 1))
    covered = pd.Series(inside(model().learn_rows(X, y).intervals, y))[700:].groupby(X.date.dt.day_of_week).mean()
    assert covered.between(0.82, 0.97).all()


def test_each_tasks_own_week_is_learned():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=147).repeat(6), "shop": list("abcdef") * 147})
    truth = 100 + np.tile(rng.normal(0, 10, (7, 6)), (21, 1)).ravel()
    fitted = model().fit(X[:-42], (truth + rng.normal(size=len(X)))[:-42])
    assert np.sqrt(np.mean((fitted.predict(X[-42:]) - truth[-42:]) ** 2)) < 0.5
    effects = fitted.explain(X[-42:])
    np.testing.assert_allclose(effects.sum(axis=1), fitted.predict(X[-42:]))
    assert effects.date.std() > 5


@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
@pytest.mark.parametrize("sale", ["flag", "three days", "discount"])
def test_a_rare_sale_that_a_feature_explains_is_learned(learn, sale):
    X = pd.DataFrame({"date": pd.date_range("2022-01-01", "2025-11-25").repeat(2)})
    X["shop"] = np.tile(["a", "b"], len(X) // 2)
    is_on = (X.date.dt.month == 11) & X.date.dt.day.between(25, 27 if sale == "three days" else 25)
    rng = np.random.default_rng(0)
    X["sale"] = np.where(is_on, 0.6, rng.uniform(0, 0.1, len(X))) if sale == "discount" else is_on
    y = rng.poisson(np.where(is_on, 1000, 100))
    y[500] = 5000  # a typo, which nothing explains
    fitted = getattr(model(), learn)(X[:-2], y[:-2])
    assert fitted.predict(X[-2:]) == pytest.approx(1000, rel=0.1)
    assert fitted.predict(X[-4:-2]) == pytest.approx(100, rel=0.1)
    assert fitted.describe().set_aside.index.tolist() == [500]


def test_which_column_is_the_time():
    X, y = walks(30)
    born = pd.Timestamp("1980-01-01") - pd.to_timedelta(X.shop * 400, "D")
    assert model().fit(X.assign(born=born, month=X.date.dt.to_period("M")), y).schema_.time[0].name == "date"
    X["sent"] = X.date + pd.to_timedelta(np.arange(120) % 7, "D")
    with pytest.warns(UserWarning, match="'date', 'sent' could each be the time.*sorted by 'date'"):
        assert model().fit(X, y).schema_.time[0].name == "date"
    with pytest.warns(UserWarning, match="'date', 'sent' could each be the time.*None is used"):
        assert model().fit(X.sample(frac=1, random_state=0), y).schema_.time == ()
    assert model(time_column="sent").fit(X, y).schema_.time[0].name == "sent"
    assert model(time_column=None, key=None).fit(X, y).partial_fit(X, y).n_samples_seen_ == 240
    for name, message in (("sky", "neither dates nor numbers"), ("day", "no column 'day'")):
        with pytest.raises(ValueError, match=message):
            model(time_column=name).fit(X, y)


@pytest.mark.parametrize("form", ["index", "number", "date and hour"])
def test_other_forms_of_the_time(form):
    X, y = walks(40, freq="h" if form == "date and hour" else "D")
    settings = {"time_column": "date"} if form == "number" else {}
    X = {
        "index": X.set_index("date"),
        "number": X.assign(date=X.date.dt.day_of_year),
        "date and hour": X.assign(date=X.date.dt.date, hour=X.date.dt.time),
    }[form]
    forwards, backwards = (model(**settings).fit(X[:-4][::way], y[:-4][::way]) for way in (1, -1))
    np.testing.assert_array_equal(said(forwards, X[-4:]), said(backwards, X[-4:]))
    assert forwards.learn_rows(X[-12:], y[-12:]).status.tolist() == ["unchanged"] * 8 + ["new"] * 4


def test_a_backtest_is_what_a_user_would_have_got():
    X, y = walks(60)
    shuffled = X.sample(frac=1, random_state=0)
    found = ewa.backtest(model(), shuffled, y[shuffled.index], horizon=5, origins=3)
    assert list(found) == ["origin", "step", "task", "time", "y", "prediction", "lower", "upper"]
    assert found.origin.unique().tolist() == X.date[[4 * 42, 4 * 48, 4 * 54]].tolist()
    assert ((found.time - found.origin).dt.days == found.step).all()
    last = found[-20:].sort_values(["time", "task"])
    np.testing.assert_array_equal(last.y, y[-20:])
    np.testing.assert_allclose(last[["prediction", "lower", "upper"]], said(model().fit(X[:-20], y[:-20]), X[-20:]))
    with pytest.raises(ValueError, match="only 60 steps"):
        ewa.backtest(model(), X, y, horizon=59)


def test_a_backtest_without_dates_counts_each_tasks_rows():
    X, y = walks(30)
    found = ewa.backtest(
        model(SingleIndexClassifier, task_column=None),
        X[["price"]].fillna(0).to_numpy(),
        y > 100,
        horizon=2,
        origins=2,
        tasks=X.shop,
    )
    assert found.time.unique().tolist() == [25, 26, 28, 29] and found.prediction.between(0, 1).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "season", "horizon", "best_peer"), [("employment", 12, 12, 0.826), ("chicago", 7, 14, 0.663)]
)
def test_the_public_panels(public_data, name, season, horizon, best_peer):
    table = pd.read_csv(public_data / "panels" / f"{name}.csv", parse_dates=["date"])
    found = ewa.backtest(model(task_column="series", particles=256), table.drop(columns="y"), table.y, horizon=horizon)
    wide = table.pivot(index="date", columns="series", values="y")[: found.origin.min()]
    scaled = (found.prediction - found.y) / found.task.map(np.sqrt((wide.diff(season) ** 2).mean()))
    assert np.sqrt(np.mean(scaled**2)) < 1.02 * best_peer
    covered = found.y.between(found.lower, found.upper)
    for rows in (found.step <= horizon / 3, found.step > 2 * horizon / 3):
        assert 0.8 <= covered[rows].mean() <= 0.97
    assert name != "chicago" or covered.groupby(found.time.dt.day_of_week).mean().between(0.8, 0.97).all()


@pytest.mark.slow
def test_intervals_cover_a_random_walk_near_and_far():
    X, y = walks(500, 20)
    found = ewa.backtest(model(), X, y, horizon=24)
    covered = found.y.between(found.lower, found.upper).groupby((found.step - 1) // 8).mean()
    assert covered.between(0.8, 0.97).all()
