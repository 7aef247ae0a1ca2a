"""Row weights, other frames, several task columns, and values whose unit or spelling changes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.pipeline import make_pipeline

import ewa
from ewa import SingleIndexClassifier, SingleIndexRegressor

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {"shop": RNG.choice(["a", "b"], 200), "item": RNG.integers(2, size=200), "kg": RNG.uniform(2, 4, 200).round(2)}
)
X["sale"] = RNG.choice(["yes", "no"], 200)
Y = (10 * X.kg + 5 * X.item * (X.shop == "a") + 3 * (X.sale == "yes") + 0.1 * RNG.normal(size=200)).rename("y")


def model(kind=SingleIndexRegressor, **settings):
    return kind(**{"task_column": "shop", "random_state": 0, "particles": 32} | settings)


def test_only_the_ratios_of_the_weights_count_and_a_zero_leaves_its_row_out():
    plain = model().fit(X, Y).predict(X)
    np.testing.assert_allclose(model().fit(X, Y, np.full(200, 1024.0)).predict(X), plain)
    kept = np.arange(200) % 3 != 1
    np.testing.assert_array_equal(model().fit(X, Y, 1.0 * kept).predict(X), model().fit(X[kept], Y[kept]).predict(X))


@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
def test_weights_give_the_weighted_mean(learn):
    rng = np.random.default_rng(0)
    noise, is_heavy = rng.normal(size=(2000, 1)), rng.random(2000) < 0.5
    weights = np.where(is_heavy, 4.0, 1.0)
    regressor = getattr(model(task_column=None), learn)(noise, is_heavy + rng.normal(size=2000), sample_weight=weights)
    classifier = getattr(model(SingleIndexClassifier, task_column=None), learn)(noise, is_heavy, sample_weight=weights)
    assert regressor.predict(noise).mean() == pytest.approx(0.8, abs=0.08)
    assert classifier.predict_proba(noise)[:, 1].mean() == pytest.approx(0.8, abs=0.04)


def test_a_run_of_garbage_with_a_tiny_weight_does_no_harm():
    is_garbage = (X.index >= 170) & (X.index < 190)
    fitted = model().partial_fit(X, Y + 15 * is_garbage, np.where(is_garbage, 1e-6, 1.0))
    assert np.abs(fitted.predict(X) - Y).mean() < 0.3 and np.diff(fitted.predict_interval(X)).mean() < 2


@pytest.mark.parametrize(
    ("weights", "message"),
    [(-Y, "negative"), (Y[:5], "each of X's 200"), (Y * np.nan, "NaN in row 0"), (Y * 0, "zero")],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        model().fit(X, Y, weights)


def test_a_polars_frame_is_its_pandas_frame():
    dated = X.assign(date=pd.date_range("2024-01-01", periods=200))
    frame = pl.from_pandas(dated).with_columns(pl.col("date").cast(pl.Date))
    fitted, expected = model().fit(frame, pl.Series("y", Y)), model().fit(dated, Y)
    np.testing.assert_array_equal(fitted.predict(frame), expected.predict(dated))
    assert list(fitted.explain(frame[:2])) == ["base", *frame.columns]
    assert len(ewa.backtest(fitted, frame, pl.Series(Y), horizon=1, origins=2)) == 2


def test_several_columns_name_the_task(command, tmp_path):
    fitted = model(task_column=["shop", "item"]).fit(X, Y)
    assert set(fitted.tasks_) == {("a", 0), ("a", 1), ("b", 0), ("b", 1)}
    assert np.abs(fitted.predict(X) - Y).mean() < 0.2
    assert fitted.predict_one(X.iloc[0].to_dict()) == fitted.predict(X[:1])[0]
    np.testing.assert_allclose(fitted.explain(X[:3]).sum(axis=1), fitted.predict(X[:3]))
    fitted.save(tmp_path / "m.ewa")
    X.to_csv(tmp_path / "t.csv", index=False)
    command("ewa", "predict", tmp_path / "m.ewa", tmp_path / "t.csv", "--out", tmp_path / "p.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv").prediction, fitted.predict(X))
    with pytest.raises(ValueError, match="lacks the column 'item'"):
        fitted.predict(X.drop(columns="item"))


def test_the_input_names_are_those_of_the_frame(tmp_path):
    model().fit(X, Y).save(tmp_path / "m")
    fitted = ewa.load(tmp_path / "m")
    assert list(fitted.feature_names_in_) == list(X) and fitted.n_features_in_ == 4
    np.testing.assert_array_equal(fitted.predict(X[fitted.feature_names_in_]), fitted.predict(X))
    assert make_pipeline("passthrough", fitted).get_feature_names_out(list(X)).tolist() == ["index"]


@pytest.mark.parametrize(
    ("learned", "given"), [("{} kg", "6.61 lb"), ("{} kg", "3000 g"), ("{}%", 0.03), ("{}", "3%"), ("${}", "€3")]
)
def test_another_unit_is_refused(learned, given):
    fitted = model().fit(X.assign(kg=X.kg.map(learned.format)), Y)
    assert fitted.predict(X[:1].assign(kg=learned.format(X.kg[0]))) == pytest.approx(Y[0], abs=0.5)
    with pytest.raises(ValueError, match=r"column 'kg'.*another unit"):
        fitted.predict(X[:1].assign(kg=given))


def test_a_bare_fraction_is_refused_for_a_percentage_also_among_numbers():
    fitted = model(task_column=None).fit(X.kg.map("{}%".format).to_frame(), 10 * X.kg)
    for predict, row in ((fitted.predict, pd.DataFrame({"kg": [0.03]})), (fitted.predict_one, {"kg": 0.03})):
        with pytest.raises(ValueError, match="another unit"):
            predict(row)


@pytest.mark.parametrize("learned", [("yes", "no"), (True, False), ("Y", "N"), (1, 0)])
def test_a_flag_is_the_same_in_any_spelling(learned):
    def spelled(words):
        return X.assign(sale=X.sale.map(dict(zip(("yes", "no"), words, strict=True))))

    fitted = model().fit(spelled(learned), Y)
    for words in (("Yes", "No"), (True, False), ("TRUE", "FALSE"), (1, 0), (1.0, 0.0)):
        np.testing.assert_array_equal(fitted.predict(spelled(words)), fitted.predict(spelled(learned)))


def test_a_far_feature_makes_no_jump():
    fitted = model(task_column=None).fit(X[["kg"]], 10 * X.kg + 0.1 * np.sin(X.index))
    with pytest.warns(UserWarning, match="column 'kg', where the model has seen 2"):
        found = fitted.predict(pd.DataFrame({"kg": np.geomspace(4, 1e5, 1000)}))
    assert (np.diff(found[:380]) > -1e-9).all() and found[380] > 200 and np.abs(np.diff(found)).max() < 6
