"""More than two classes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.multiclass import OneVsRestClassifier

import ewa

pytestmark = pytest.mark.filterwarnings("ignore:rows replaced")


def model():
    return ewa.SingleIndexClassifier(task_column="shop", structure="single", particles=16, random_state=0)


def grades():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=40).repeat(3), "shop": list("abc") * 40})
    X["score"] = rng.normal(size=120)
    return X, np.where(X.score > 0.5, "high", np.where(X.score < -0.5, "low", "mid"))


def test_each_class_stands_against_the_rest(tmp_path):
    X, y = grades()
    model().fit(X, y).save(tmp_path / "m")
    fitted = ewa.load(tmp_path / "m")
    np.testing.assert_allclose(
        fitted.predict_proba(X), OneVsRestClassifier(model()).fit(X, y).predict_proba(X), atol=1e-6
    )
    assert fitted.predict_one(X.iloc[0]) == fitted.predict(X[:1])[0] and fitted.index_.shape == (3, 6)
    assert [one.remembered().y.sum() for one in fitted.estimators_] == [(y == name).sum() for name in fitted.classes_]
    with pytest.raises(ValueError, match="estimators_"):
        fitted.explain(X)


def test_a_class_that_comes_late_or_by_a_correction_gives_the_model_of_the_right_table():
    X, y = grades()
    y[:60][y[:60] == "high"] = "mid"
    wrong = np.where(np.arange(120) == 30, "low" if y[30] == "mid" else "mid", y)
    fitted = model().partial_fit(X[:60], wrong[:60])
    with pytest.warns(UserWarning, match="new class 'high'"):
        result = fitted.learn_rows(X, y)
    assert pd.Series(result.status).value_counts().to_dict() == {"new": 60, "unchanged": 59, "replaced": 1}
    right = model()
    np.testing.assert_array_equal(result.predictions[60:], right.learn_rows(X, y).predictions[60:])
    np.testing.assert_array_equal(fitted.remove(X[:3]).predict_proba(X), right.remove(X[:3]).predict_proba(X))


def test_a_target_of_measurements_is_refused():
    X, _ = grades()
    for y, message in ((X.score, "continuous"), (np.arange(120), "limit is 50")):
        with pytest.raises(ValueError, match=message):
            model().partial_fit(X, y)
