"""Any label that NumPy or pandas holds in a column, and every way that they mark a missing value."""

import datetime
import decimal
import enum
import warnings

import numpy as np
import pandas as pd
import pytest

import ewa
from ewa import Aggregator, SingleIndexClassifier, SingleIndexRegressor
from samplers import EmpiricalRisk

GROUPS = np.arange(24) % 2
X = np.random.default_rng(0).normal(size=(24, 1))
DAYS = np.datetime64("2024-01-01") + GROUPS
COLUMNS = {
    "days": DAYS,
    "nanoseconds": DAYS.astype("M8[ns]")[0] + GROUPS,
    "durations": GROUPS.astype("m8[ns]"),
    "zoned": pd.Series(DAYS).dt.tz_localize("Europe/Paris"),
    "periods": pd.Series(DAYS).dt.to_period("D"),
    "cut": pd.cut(GROUPS + 0.5, [0, 1, 2]),
    "ranges of dates": pd.Series(pd.cut(pd.to_datetime(DAYS), 2)),
    "nullable": pd.array(GROUPS, "Int64"),
    "bytes": np.array([b"a", b"\xff"])[GROUPS],
    "times": pd.Series([datetime.time(int(k)) for k in GROUPS]),
    "decimals": pd.Series([decimal.Decimal(int(k)) / 10 for k in GROUPS]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_tasks_are_told_apart_and_saved(name, tmp_path):
    tasks = COLUMNS[name]
    model = SingleIndexRegressor(structure="single", random_state=0).fit(X, 10 * GROUPS + X[:, 0], tasks=tasks)
    model.save(tmp_path / "m")
    loaded = ewa.load(tmp_path / "m")
    assert loaded.tasks_ == model.tasks_ and len(model.tasks_) == 2
    for same in (tasks, pd.Series(tasks), list(tasks)):
        np.testing.assert_allclose(loaded.predict(X, tasks=same), 10 * GROUPS + X[:, 0], atol=1)
    assert loaded.predict(X[:1], tasks=tasks[1]) == loaded.predict_one(X[0], task=tasks[1]) > 5


@pytest.mark.parametrize("name", sorted(set(COLUMNS) - {"bytes"}))
def test_classes_are_told_apart_and_saved(name, tmp_path):
    features = X + 8 * GROUPS[:, None]
    SingleIndexClassifier(structure="single", random_state=0).fit(features, COLUMNS[name]).save(tmp_path / "m")
    model = ewa.load(tmp_path / "m")
    assert model.score(features, COLUMNS[name]) == 1 and model.predict_one(features[1]) == COLUMNS[name][1]


def gaps(values):
    """The values without their fourth, in each form."""
    hidden = np.arange(len(values)) == 3
    yield np.ma.masked_array(values, hidden)
    yield pd.Series(values).convert_dtypes().mask(hidden)
    for mark in (pd.NA, pd.NaT, np.nan):
        yield np.array([mark if gap else value for value, gap in zip(values.tolist(), hidden, strict=True)], object)


@pytest.mark.parametrize("form", range(5))
def test_a_missing_value_counts_in_every_form(form):
    numbers, words, days = (list(gaps(values))[form] for values in (X[:, 0], np.array(["a", "b"])[GROUPS], DAYS))
    column = numbers.to_frame() if isinstance(numbers, pd.Series) else numbers[:, None]
    for action, message in (
        (lambda: SingleIndexRegressor().fit(column, GROUPS), "NaN in row 3"),
        (lambda: SingleIndexRegressor().fit(X, numbers), "missing in row 3"),
        (lambda: SingleIndexClassifier().fit(X, words), "missing in row 3"),
        (lambda: SingleIndexRegressor().fit(X, GROUPS, tasks=words), "label is missing"),
        (lambda: SingleIndexRegressor().fit(X, GROUPS, tasks=days), "label is missing"),
        (lambda: EmpiricalRisk(X, numbers), r"y\[3\] is NaN or missing"),
    ):
        with pytest.raises(ValueError, match=message):
            action()
    assert np.flatnonzero(np.isnan(Aggregator().run(column, GROUPS).predictions)).tolist() == [3]


class Size(enum.Enum):
    SMALL = 0
    LARGE = 1

    def __lt__(self, other):
        return self.value < other.value


@pytest.mark.parametrize(("y", "tasks"), [([0, 1], list(Size)), ([0, 1], [("a", Size.SMALL)] * 2), (list(Size), None)])
def test_a_label_that_cannot_be_saved_warns_when_it_is_first_learned(y, tasks):
    model = SingleIndexClassifier(structure="single", random_state=0)
    with pytest.warns(UserWarning, match=r"Size.SMALL.* cannot be saved"):
        model.partial_fit(X[:2], y, tasks=tasks)
    with warnings.catch_warnings(action="error"):
        model.partial_fit(X[:2], y, tasks=tasks)


def test_links_takes_one_text_label_as_one_task():
    model = SingleIndexRegressor(structure="single", random_state=0).fit(
        X[:4], GROUPS[:4], tasks=["a", "b", "ab", "ab"]
    )
    assert [len(link.y) for link in model.links("ab")] == [2]


@pytest.mark.parametrize("kind", [list, tuple])
def test_nan_among_text_is_missing_and_the_text_nan_is_not(kind):
    words = kind(["a", np.nan, "b"])
    model = SingleIndexClassifier(structure="single", random_state=0)
    for action, message in (
        (lambda: model.fit(X[:3], words), "missing in row 1"),
        (lambda: model.partial_fit(X[:1], ["a"], classes=words[:2]), "missing label"),
        (lambda: model.fit(X[:3], GROUPS[:3], tasks=words), "label is missing"),
    ):
        with pytest.raises(ValueError, match=message):
            action()
    model.learn_rows(X[:3], words)
    assert model.classes_.tolist() == ["a", "b"] and model.n_samples_seen_ == 2
    assert model.fit(X[:2], ["a", "nan"]).classes_.tolist() == ["a", "nan"]
