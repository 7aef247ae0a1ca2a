"""The commands on dated tables and on events."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest

import ewa

pytestmark = pytest.mark.slow


def months(count=60, shops=3):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"month": pd.date_range("2019-01-31", periods=count, freq="ME").repeat(shops)})
    table["shop"], table["size"] = np.tile(np.arange(shops), count), np.tile(np.arange(shops) ** 2, count)
    level = 1000 * 3 ** table.shop.clip(upper=3) + rng.normal(0, 5, (count, shops)).cumsum(axis=0).ravel()
    return table.assign(y=(level + 30 * (table.month.dt.month == 12)).round(1))


@pytest.fixture
def update(command, tmp_path):
    def go(table, *options, index=False):
        path = tmp_path / "out" / "model.ewa"
        said = json.loads(
            command("ewa", "update", path, "-", "--json", *options, stdin=table.to_csv(index=index)).stdout
        )
        assert ewa.load(path).n_samples_seen_ == said["rows"]
        return said["new"], said["replaced"], said["unchanged"]

    return go


def test_a_shuffled_file_gives_the_same_predictions(run):
    table = months(30)
    order = np.random.default_rng(0).permutation(len(table))
    expected, found = run(table).rows, run(table.iloc[order], out="shuffled").rows
    np.testing.assert_array_equal(found[["prediction", "lower"]], expected[["prediction", "lower"]].iloc[order])
    assert "no column 'when'" in run(table, "--time", "when", status=2).stderr


def test_an_update_says_what_is_new_replaced_and_unchanged(run, update, tmp_path):
    table = months(31)
    run(table, out="right")
    run(table[:-3].drop(20).assign(y=table.y.mask(table.index == 40, 0.0)))
    assert update(table[::-1], "--out", tmp_path / "out") == (4, 1, 88)
    assert pd.read_csv(tmp_path / "out" / "predictions.csv").row.tolist() == [0, 1, 2, 52, 72]
    np.testing.assert_array_equal(*(ewa.load(tmp_path / one / "model.ewa").predict(table) for one in ("out", "right")))
    assert update(table) == (0, 0, 93)
    assert update(table[-3:], "--again") == (3, 0, 0)
    assert update(table[-3:].assign(y=1000.0)) == (0, 3, 0)


def test_a_corrected_class_replaces_its_row(run, update, tmp_path):
    table = months(12).assign(y=["low", "mid", "high"] * 12)
    run(table)
    table.loc[4, "y"] = "high"
    assert update(table) == (0, 1, 35)
    assert [one.remembered().y.sum() for one in ewa.load(tmp_path / "out" / "model.ewa").estimators_] == [13, 12, 11]


def visits(days, count, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"date": np.repeat(days, count), "shop": "web"})
    return table.assign(device=rng.choice(["phone", "desk"], len(table)), y=1 * (rng.random(len(table)) < 0.05))


def test_new_visits_of_the_same_day_are_learned_and_the_same_file_is_not(run, update):
    past, afternoon = visits(["2025-01-01", "2025-01-02"], 300, 0), visits(["2025-01-02"], 300, 1)
    run(past)
    assert update(afternoon) == (300, 0, 0)
    assert update(afternoon) == (0, 0, 300)
    assert update(pd.concat([past, afternoon, visits(["2025-01-02"], 50, 2)])) == (50, 0, 900)


def test_undated_rows_sent_singly_are_all_learned(run, update):
    table = visits([0], 90, 0).drop(columns="date").assign(y=np.random.default_rng(0).integers(2, size=90))
    run(table[:70])
    assert [update(table[k : k + 1]) for k in range(70, 90)] == [(1, 0, 0)] * 20


def test_the_same_quiet_day_twice_is_two_days(run, update):
    quiet = pd.DataFrame({"shop": range(30), "size": range(30), "y": 0})
    run(quiet.assign(y=np.arange(30) % 2))
    assert update(quiet) == update(quiet) == (30, 0, 0)


@pytest.mark.parametrize("dated", [True, False])
def test_rows_with_a_missing_feature_are_learned_once(shops, update, tmp_path, dated):
    shops = shops.assign(shop=np.arange(90) % 3, a=shops.a.mask(shops.index % 4 == 1))
    shops = shops.assign(date=pd.date_range("2025-01-01", periods=90)) if dated else shops
    (tmp_path / "out").mkdir()
    ewa.SingleIndexRegressor(task_column="shop").fit(shops.drop(columns="y"), shops.y).save(
        tmp_path / "out" / "model.ewa"
    )
    assert update(shops, index=True) == (0, 0, 90)


def test_pandas_row_labels_are_no_part_of_a_row(command, shops, update, tmp_path):
    command("ewa", "run", "-", "--task", "shop", "--target", "y", "--out", tmp_path / "out", stdin=shops[:60].to_csv())
    assert update(shops[50:].reset_index(drop=True), index=True) == (30, 0, 10)


def test_the_coming_steps_need_no_table(command, run, tmp_path):
    table, path = months(), tmp_path / "out" / "model.ewa"
    run(table[:-12])
    found = pd.read_csv(io.StringIO(command("ewa", "predict", path, "--horizon", 4).stdout), parse_dates=["month"])
    assert (
        found.month.tolist() == table.month[-12:].tolist()
        and found.step.tolist() == np.repeat([1, 2, 3, 4], 3).tolist()
    )
    np.testing.assert_allclose(found.prediction, ewa.load(path).predict(table[-12:]))
    two = command("ewa", "predict", path, "-", "--horizon", 2, stdin=table.to_csv(index=False)).stdout
    np.testing.assert_allclose(pd.read_csv(io.StringIO(two)).upper, found.upper[:6])
    run(table.assign(price=np.sin(table.index), wind=np.cos(table.index)))
    assert "need the columns 'price', 'wind'" in command("ewa", "predict", path, "--horizon", 4, status=2).stderr
    run(table, "--time", "none")
    assert "knows the time" in command("ewa", "predict", path, "--horizon", 4, status=2).stderr


def test_a_backtest_and_its_report(command, tmp_path):
    table = months()
    options = ("--task", "shop", "--target", "y", "--horizon", 3, "--origins", 2, "--out", tmp_path, "--json")
    said = json.loads(command("ewa", "backtest", "-", *options, stdin=table.to_csv(index=False)).stdout)
    rows = pd.read_csv(tmp_path / "backtest.csv")
    np.testing.assert_array_equal(rows[["y", "seasonal_naive"]][-9:].T, [table.y[-9:], table.y[-45:-36]])
    last = rows[rows.step == 3]
    error = np.sqrt(np.mean((last.prediction - last.y) ** 2))
    assert said["steps"][2]["error"] == pytest.approx(error) and said["rows"] == 18
    assert f"<td>3</td><td>6</td><td>{error:.3g}</td>" in (tmp_path / "report.html").read_text("utf-8")


def test_the_headline_is_not_that_of_the_first_rows(run, tmp_path):
    table = months(shops=12)
    rows = run(table[(table.shop < 6) | (table.month > "2020")]).rows
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    settled = rows[rows.groupby("task").cumcount() >= 3]
    assert f'id="error">{np.sqrt(np.mean((settled.prediction - settled.y) ** 2)):.3g}<' in page
    assert re.search(r"Forecasting one month ahead, the model's error is <b", page)
