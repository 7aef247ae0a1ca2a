import json

import numpy as np
import pandas as pd
import pytest

import ewa
from ewa.cli.outputs import claimed

pytestmark = pytest.mark.slow


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out" / "model.ewa"


@pytest.fixture
def update(command, path):
    """`ewa update` on a DataFrame. Returns the result, with what it printed as `said`."""

    def go(table, *options, status=0):
        result = command("ewa", "update", path, "-", "--json", *options, stdin=table.to_csv(index=False), status=status)
        result.said = None if status else json.loads(result.stdout)
        return result

    return go


def days(count):
    """Three shops a day. One opens late, a category comes late, and some prices are missing."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": np.repeat(pd.date_range("2024-01-01", periods=count), 3), "shop": [1, 2, 3] * count})
    table["price"] = np.where(rng.random(len(table)) < 0.1, np.nan, rng.normal(size=len(table)).round(2))
    table["sky"] = [*rng.choice(["sun", "rain"], 45), *rng.choice(["sun", "rain", "snow"], len(table) - 45)]
    table["y"] = (10 * table.shop - table.price.fillna(0) + (table.sky == "sun") + rng.normal(size=len(table))).round(2)
    return table[(table.shop < 3) | (table.index > 36)].reset_index(drop=True)


@pytest.mark.parametrize("count", [22, 365])
def test_day_by_day_gives_the_predictions_of_one_long_run(run, update, path, tmp_path, count):
    table = days(count)
    long = run(table, out="long")
    run(table[:20])
    said = "".join(update(day).stderr for _, day in table[20:-3].groupby("day"))
    assert "new category 'snow'" in said and "not seen the task '3'" in said
    update(table[-3:], "--out", path.parent)
    last = pd.read_csv(path.parent / "predictions.csv")
    np.testing.assert_array_equal(last[["prediction", "lower"]], long.rows[["prediction", "lower"]][-3:])
    np.testing.assert_array_equal(*(ewa.load(one).predict(table) for one in (path, tmp_path / "long" / "model.ewa")))
    pages = [(folder / "report.html").read_text("utf-8") for folder in (path.parent, tmp_path / "long")]
    assert pages[0].partition('id="verdict"')[2] == pages[1].partition('id="verdict"')[2]
    assert len(pd.read_csv(path.parent / "earlier-1" / "predictions.csv")) == 20


@pytest.mark.parametrize("dated", [True, False])
def test_repeats_are_passed_over_and_late_labels_are_learned(run, update, path, dated):
    table = days(40).drop(columns=[] if dated else "day")
    run(table[:60])
    today = table[60:90].assign(y=table.y[60:90].mask(table.shop == 2))
    assert update(today).said["without_target"] == 10
    before = path.read_bytes()
    again = update(today)
    assert (again.said["new"], again.said["replaced"], again.said["unchanged"]) == (0, 0, 20)
    assert path.read_bytes() == before
    assert update(table[60:90]).said["learned"] == 10
    assert update(table).said["learned"] == len(table) - 90 and ewa.load(path).n_samples_seen_ == len(table)
    assert update(table[:5], "--again").said["learned"] == 5


def test_rows_that_are_alike_by_chance_are_all_learned(run, update):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": np.arange(300) % 10, "a": rng.integers(2, size=300), "y": rng.integers(2, size=300)})
    run(table[:10])
    for first in range(10, 290, 10):
        assert update(table[first : first + 10]).said["learned"] == 10
    assert update(table).said["learned"] == 10


def test_a_bad_row_a_failure_or_a_second_update_leaves_the_last_good_model(run, update, shops, path, monkeypatch):
    run(shops[:60])
    before, bad = path.read_bytes(), shops[60:].astype(object)
    bad.loc[88, "b"] = "oops"
    assert "line 30, column 'b'" in update(bad, status=2).stderr
    assert "no column 'a'" in update(shops[60:].drop(columns="a"), status=2).stderr
    with claimed(path.parent):
        assert "another run is writing" in update(shops[60:], status=2).stderr
    with monkeypatch.context() as patch:
        patch.setattr(np, "save", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt))
        update(shops[60:], status=130)
    assert path.read_bytes() == before
    result = update(shops[60:].assign(wind=1.5))
    assert result.said["learned"] == 30 and "does not know the column 'wind'" in result.stderr


@pytest.mark.parametrize("kind", [ewa.SingleIndexRegressor, ewa.SingleIndexClassifier])
def test_a_model_from_python_is_updated(update, path, kind):
    table = days(40).dropna()
    table["y"] = table.y if kind is ewa.SingleIndexRegressor else table.price > 0
    X, model = table.drop(columns="y"), kind(task_column="shop", random_state=0)
    path.parent.mkdir()
    model.partial_fit(X[:50], table.y[:50]).save(path)
    assert update(table[40:], "--out", path.parent).said["repeated"] == 10
    assert ewa.load(path).tasks_ == [1, 2, 3]
    pd.testing.assert_frame_equal(ewa.load(path).explain(X), model.partial_fit(X[50:], table.y[50:]).explain(X))


def test_a_model_of_arrays_is_told_its_columns(update, shops, path):
    path.parent.mkdir()
    ewa.SingleIndexRegressor().fit(shops[["a", "b"]].to_numpy()[:60], shops.y[:60], tasks=shops.shop[:60]).save(path)
    assert "must hold just those" in update(shops[60:], status=2).stderr
    assert update(shops[60:70], "--task", "shop", "--target", "y").said["learned"] == 10
    assert update(shops[70:]).said["rows"] == 90
