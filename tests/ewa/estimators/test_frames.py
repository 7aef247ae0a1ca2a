"""Raw DataFrames, the task column, and `explain`."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ewa
from ewa import SingleIndexClassifier, SingleIndexRegressor

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SKY = {"sun": 4.0, "rain": -2.0, "snow": 0.0}


def sales(rows=300):
    """The level snow comes late, and a tenth of the prices are missing."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "shop": np.arange(rows) % 3 + 1,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(rows) // 3, "D"),
            "price": rng.normal(20, 2, rows).round(2),
            "sky": [*rng.choice(["sun", "rain"], 100), *rng.choice(list(SKY), rows - 100)],
            "noise": rng.normal(size=rows).round(3),
        }
    )
    gaps = rng.random(rows) < 0.1
    X["price"] = X.price.mask(gaps)
    y = 100 + 30 * X.shop - 3 * X.price.fillna(20) + X.sky.map(SKY) + rng.normal(size=rows)
    return X, y.round(3).rename("sales")


def model(kind=SingleIndexRegressor):
    return kind(task_column="shop", random_state=0)


def test_scikit_learns_tools_keep_the_tasks():
    X, y = sales()
    folds = KFold(2, shuffle=True, random_state=0)
    assert cross_val_score(model(), X, y, cv=folds, scoring="r2").min() > 0.99
    assert r2_score(y, cross_val_predict(model(), X, y, cv=folds)) > 0.99
    search = GridSearchCV(model(), {"half_life": [None, 200]}, cv=folds, scoring="neg_mean_squared_error").fit(X, y)
    assert search.best_score_ > -3 and r2_score(y, search.predict(X)) > 0.99
    scaler = make_column_transformer((StandardScaler(), ["price"]), remainder="passthrough")
    scaler.set_params(verbose_feature_names_out=False).set_output(transform="pandas")
    assert make_pipeline(scaler, model()).fit(X, y).score(X, y) > 0.99


def test_one_against_the_rest():
    X, y = sales()
    grades = np.array(["low", "mid", "high"])[np.digitize(y - 30 * X.shop, [37, 44])]
    assert OneVsRestClassifier(model(SingleIndexClassifier)).fit(X[:200], grades[:200]).score(X, grades) > 0.75


def test_a_task_column_equals_tasks_and_may_be_a_position():
    X, y = sales()
    numbers = X[["noise", "shop"]]
    expected = (
        SingleIndexRegressor(random_state=0).fit(X[["noise"]], y, tasks=X.shop).predict(X[["noise"]], tasks=X.shop)
    )
    for column, table in (("shop", numbers), (1, numbers), (-1, numbers.to_numpy())):
        fitted = SingleIndexRegressor(task_column=column, random_state=0).fit(table, y)
        np.testing.assert_array_equal(fitted.predict(table), expected)
        assert fitted.tasks_ == [1, 2, 3]
    assert fitted.predict_one(table[4]) == expected[4]


def test_the_cutting_of_a_frame_between_dates_changes_nothing_also_through_a_file(tmp_path):
    X, y = sales(150)
    X[X.columns[X.dtypes.map(lambda dtype: dtype.kind == "M")][0]] += pd.to_timedelta(np.arange(150) % 3, "h")
    X.loc[[2, 120], "sky"] = None
    whole, pieces = model().partial_fit(X, y), model().partial_fit(X[:30], y[:30])
    pieces.save(tmp_path / "m")
    pieces = ewa.load(tmp_path / "m").partial_fit(X[30:95], y[30:95])
    for row in range(95, 150):
        pieces.predict_one(X.iloc[row - 1])
        pieces.learn_one(X.iloc[row].to_dict(), y[row])
    assert pieces.feature_names_in_.tolist() == whole.feature_names_in_.tolist()
    np.testing.assert_array_equal(pieces.predict(X), whole.predict(X))


def test_python_and_the_command_make_the_same_model(command, tmp_path):
    X, y = sales(150)
    X.assign(sales=y).to_csv(tmp_path / "t.csv", index=False)
    command("ewa", "run", tmp_path / "t.csv", "--task", "shop", "--target", "sales", "--out", tmp_path)
    raw, loaded, own = pd.read_csv(tmp_path / "t.csv"), ewa.load(tmp_path / "model.ewa"), model().partial_fit(X, y)
    np.testing.assert_array_equal(loaded.predict(raw), own.predict(X))
    np.testing.assert_array_equal(
        loaded.partial_fit(raw[:5], y[:5]).predict(X), own.partial_fit(X[:5], y[:5]).predict(X)
    )
    encoded = own.remembered().X[:3]
    for features in (pd.DataFrame(encoded, columns=loaded.schema_.feature_names), X[:3].drop(columns="shop")):
        np.testing.assert_array_equal(loaded.predict(features, tasks=[1, 2, 3]), own.predict(X[:3]))


def test_what_is_unknown_is_said():
    X, y = sales(150)
    fitted = model().fit(X, y)
    for changed, message in (
        (X.assign(shop=9), "not seen the task '9'"),
        (X.assign(sky="hail"), "not seen 'hail'"),
        (X.assign(wind=1), "does not know the column 'wind'"),
        (X.drop(columns="shop"), "no column 'shop'"),
    ):
        with pytest.warns(UserWarning, match=message) as caught:
            fitted.predict(changed)
        assert len(caught) == 1 and caught[0].filename == __file__
    by_argument = SingleIndexRegressor().fit(X[["noise"]], y, tasks=X.shop)
    with pytest.warns(UserWarning, match="named tasks but was given none"):
        by_argument.predict(X[["noise"]])
    with pytest.warns(UserWarning, match="use task_column='shop'"):
        SingleIndexRegressor().fit(X[["noise"]], y, tasks="shop")


def test_a_bad_frame_is_refused_and_changes_nothing():
    X, y = sales(150)
    fitted = model().fit(X[:90], y[:90])
    before, expensive = pickle.dumps(fitted), X.astype({"price": object})
    expensive.loc[140, "price"] = "expensive"
    for table, target, message in (
        (expensive, y, r"X, row 140, column 'price': 'expensive' is not a number\. Correct the column"),
        (X.drop(columns="sky"), y, "lacks the column 'sky'"),
        (X, y[1:], "one value for each"),
        (X, y.mask(y.index == 149), "missing in row 149"),
        (X[:0], y[:0], "no rows"),
    ):
        with pytest.raises(ValueError, match=message):
            fitted.partial_fit(table, target)
    assert pickle.dumps(fitted) == before
    with pytest.raises(ValueError, match="the column 'store'"):
        SingleIndexRegressor(task_column="store").fit(X, y)


def test_a_learning_call_that_fails_takes_its_new_levels_back():
    X, y = sales(150)
    fitted, twin = model().partial_fit(X[:90], y[:90]), model().partial_fit(X[:90], y[:90])
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="set aside"):
        fitted.partial_fit(X[90:], y[90:].mask(y.index[90:] == 130, 1e9))
    np.testing.assert_array_equal(fitted.predict(X[:90]), twin.predict(X[:90]))
    np.testing.assert_array_equal(*(one.partial_fit(X[90:], y[90:]).predict(X) for one in (fitted, twin)))


def test_effects_sum_to_the_prediction_and_are_the_true_ones():
    X, y = sales(900)
    fitted = model().fit(X, y)
    effects = fitted.explain(X[::3].iloc[:, ::-1].sample(frac=1, random_state=0)).sort_index()
    assert effects.columns.tolist() == ["base", *X.columns[::-1]]
    effects = fitted.explain(X)
    np.testing.assert_allclose(effects.sum(axis=1), fitted.predict(X), rtol=1e-12)
    truths = {
        "price": -3 * (X.price - X.price.mean()).fillna(0),
        "sky": X.sky.map(SKY) - X.sky.map(SKY).mean(),
        "noise": 0,
        "day": 0,
    }
    for name, truth in truths.items():
        assert np.abs(effects[name] - truth).mean() < 0.25
    np.testing.assert_allclose(np.diff(effects.shop[:3]), 30, atol=0.5)
    assert abs(effects.shop.mean()) < 0.5
    pd.testing.assert_frame_equal(fitted.explain(X[7:9]), effects[7:9])


def test_two_columns_that_interact_get_their_shapley_values():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    labels = np.where(X[:, 0] - X[:, 1] + rng.logistic(size=500) > 0, "b", "a")
    fitted = SingleIndexClassifier(random_state=0).fit(X[:, :2], labels)
    (a, b), (mean_a, mean_b) = X[0, :2], X[:, :2].mean(axis=0)
    neither, only_a, only_b, both = fitted.predict_proba([[mean_a, mean_b], [a, mean_b], [mean_a, b], [a, b]])[:, 1]
    expected = [neither, (only_a - neither + both - only_b) / 2, (only_b - neither + both - only_a) / 2]
    np.testing.assert_allclose(fitted.explain(X[:1, :2]).iloc[0], expected)


def test_tasks_from_an_arrow_column_are_plain_labels():
    x = np.random.default_rng(0).normal(size=(60, 1))
    model = SingleIndexRegressor(random_state=0).fit(
        x, x[:, 0] + [5, 0] * 30, tasks=pa.chunked_array([["a", "b"] * 30])
    )
    assert model.tasks_ == ["a", "b"]
    assert model.predict(x[:1], tasks="a") - model.predict(x[:1], tasks="b") == pytest.approx(5, abs=0.5)


@pytest.mark.parametrize("order", [1, -1])
def test_dates_in_an_unnamed_level_of_the_index_are_the_time(order):
    x, levels = np.random.default_rng(0).normal(size=40), [pd.date_range("2024-01-01", periods=40), ["a"] * 40]
    X = pd.DataFrame({"x": x}, pd.MultiIndex.from_arrays(levels[::order]))
    assert SingleIndexRegressor(random_state=0).fit(X, x).schema_.has_calendar
