import json

import numpy as np
import pandas as pd
import pytest

import ewa
from ewa.cli import run as run_module
from ewa.cli.outputs import claimed


def test_the_files_and_figures_are_the_estimators(run, shops, tmp_path):
    result, model, expected = run(shops, "--json"), ewa.SingleIndexRegressor(random_state=0), []
    for row in shops.itertuples():
        expected.append(model.predict_one([row.a, row.b], task=row.shop))
        model.learn_one([row.a, row.b], row.y, task=row.shop)
    rows, printed = result.rows, json.loads(result.stdout)
    assert rows.columns.tolist() == ["row", "task", "y", "prediction", "lower", "upper"]
    assert rows.task.tolist() == shops.shop.tolist() and rows.row.tolist() == list(range(90))
    np.testing.assert_array_equal(rows.prediction, expected)
    assert printed["loss"] == pytest.approx(np.mean((rows.prediction - rows.y)[1:] ** 2))
    assert printed["tasks"] == 3 and [entry["weight"] for entry in printed["index"].values()] == model.index_.tolist()
    np.testing.assert_array_equal(ewa.load(tmp_path / "out" / "model.ewa").index_, model.index_)
    baseline = [(shops.y[: max(i % 3, 1)].mean() + shops.y[i % 3 : i : 3].sum()) / (i // 3 + 1) for i in range(90)]
    assert printed["baseline_loss"] == pytest.approx(np.mean((baseline - shops.y)[1:] ** 2))


def test_a_later_row_changes_no_earlier_prediction(run, shops):
    shops.loc[[3, 20], "a"] = np.nan
    first = run(shops).rows
    shops.loc[50:, "y"] *= 100
    shops.loc[51:, "a"] += 9
    pd.testing.assert_frame_equal(run(shops).rows[:51].drop(columns="y"), first[:51].drop(columns="y"))


def test_order_tasks(run, shops):
    grouped = pd.concat([shops[shops.shop == name] for name in ("NA", "01", "1")])
    np.testing.assert_array_equal(
        run(shops, "--order", "tasks").rows.prediction[grouped.index], run(grouped).rows.prediction
    )


def test_rows_without_a_target_are_predicted_but_not_learned(run, shops):
    gaps = [0, 40, 41, 89]
    result = run(shops.assign(y=shops.y.mask(shops.index.isin(gaps), -200)), "--missing", "-200")
    assert "4 rows have no target" in result.stderr and result.rows.prediction.notna().all()
    np.testing.assert_array_equal(result.rows.prediction.drop(gaps), run(shops.drop(gaps)).rows.prediction)


@pytest.mark.parametrize("sign", [1, -1])
def test_two_labels_give_probabilities_of_the_last(run, command, shops, tmp_path, sign):
    rows = run(shops.assign(y=np.where(sign * shops.a > 0, "yes", "no"))).rows
    assert rows.y.tolist() == (sign * shops.a > 0).tolist() and np.abs(rows.prediction - rows.y)[45:].mean() < 0.25
    command("ewa", "predict", tmp_path / "out" / "model.ewa", tmp_path / "table.csv", "--out", tmp_path / "p.csv")
    assert np.abs(pd.read_csv(tmp_path / "p.csv").prediction - rows.y).mean() < 0.2
    assert ewa.load(tmp_path / "out" / "model.ewa").classes_.tolist() == ["no", "yes"]


def test_each_probability_is_named_whatever_the_case_of_its_class(run, shops):
    rows = run(shops.assign(y=np.where(shops.a > 0, "Up", "down"))).rows[45:]
    assert np.abs(rows["p(Up)"] - (shops.a > 0)[45:]).mean() < 0.25 and np.abs(rows.prediction - rows.y).mean() < 0.25
    np.testing.assert_allclose(rows["p(Up)"] + rows["p(down)"], 1)
    assert (rows.likeliest == np.where(rows["p(Up)"] > 0.5, "Up", "down")).all()


@pytest.mark.parametrize("names", [["low", "Mid", "high"], pytest.param([10, 2, 3], marks=pytest.mark.slow)])
def test_three_classes(run, command, shops, tmp_path, names):
    shops["y"] = np.array(names)[np.digitize(shops.a, [-0.5, 0.5])]
    rows = run(shops[:80], "--kind", "classification").rows
    columns = [f"p({name})" for name in names]
    np.testing.assert_allclose(rows[columns].sum(axis=1), 1)
    assert (rows.y == shops.y[:80]).all() and (rows.prediction == rows.y)[40:].mean() > 0.8
    path = tmp_path / "out" / "model.ewa"
    command("ewa", "update", path, "-", stdin=shops[80:].to_csv(index=False))
    command("ewa", "predict", path, "-", "--out", tmp_path / "p.csv", stdin=shops.to_csv(index=False))
    model, written = ewa.load(path), pd.read_csv(tmp_path / "p.csv")
    assert isinstance(model, ewa.SingleIndexClassifier) and model.score(shops, shops.y) > 0.9
    np.testing.assert_allclose(model.predict_proba(shops), written[[f"p({name})" for name in model.classes_]])
    assert "--class one of" in command("ewa", "diagnose", path, status=2).stderr


def test_forecasts_carry_dates_and_identifying_columns(run, command, shops, tmp_path):
    days = pd.date_range("2024-01-13", periods=90).strftime("%d/%m/%Y")
    shops = shops.assign(day=days, receipt=[f"={k}A" for k in range(90)], row=[f"r{k}" for k in range(90)])
    rows = run(shops).rows
    assert rows.day.tolist() == list(days) and rows.receipt[1] == "'=1A" and rows["input:row"][2] == "r2"
    printed = command("ewa", "predict", tmp_path / "out" / "model.ewa", "-", stdin=shops[:1].to_csv(index=False))
    assert printed.stdout.endswith(",13/01/2024,'=0A,r0\n") and not printed.stderr


def test_an_outlier_is_named_by_its_line(run, shops, tmp_path):
    shops.loc[[10, 70], "y"] = np.nan, 99_999
    printed = run(shops)
    assert "set aside, in line 72 (y = 99999)" in printed.stderr
    assert float(printed.stdout.split("without 1 row set aside: ")[1].split()[0]) < shops.y.drop(70).var()
    assert "<td>99,999</td>" in (tmp_path / "out" / "report.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("classify", [False, True])
def test_resuming_with_appended_rows_and_a_new_category(run, shops, classify):
    shops.insert(1, "colour", ["red", "blue"] * 30 + ["green", "red", "blue"] * 10)
    shops["y"] = shops.a > 0 if classify else shops.y
    shops.loc[[5, 70], "b"] = np.nan
    run(shops[:47])
    resumed, unbroken = run(shops, "--resume"), run(shops, out="unbroken")
    pd.testing.assert_frame_equal(resumed.rows, unbroken.rows, check_exact=True)
    assert resumed.stdout == unbroken.stdout == run(shops, "--resume").stdout and "after row 47" in resumed.stderr


@pytest.mark.slow
def test_resuming_after_an_interruption(run, shops, monkeypatch):
    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    save = run_module.save_checkpoint
    with monkeypatch.context() as patch:
        patch.setattr("ewa.estimators.lessons._FIRST_BLOCK", 25)
        patch.setattr(run_module, "CHECKPOINT_SECONDS", 0.0)
        patch.setattr(run_module, "save_checkpoint", save_and_stop)
        run(shops, status=130)
    resumed = run(shops, "--resume")
    assert "after row 25" in resumed.stderr
    pd.testing.assert_frame_equal(resumed.rows, run(shops, out="unbroken").rows, check_exact=True)


def test_resuming_refuses_other_rows_and_options(run, shops, tmp_path):
    run(shops[:40])
    before = (tmp_path / "out" / "model.ewa").read_bytes()
    for changed in (
        shops[:39],
        shops[1:],
        *(shops.assign(**{c: shops[c].shift(-1).ffill()}) for c in ("y", "a", "shop")),
    ):
        assert "earlier rows were changed" in run(changed, "--resume", status=2).stderr
    assert "--seed 0, not 1" in run(shops, "--resume", "--seed", 1, status=2).stderr
    assert (tmp_path / "out" / "model.ewa").read_bytes() == before


def test_bad_input_gets_one_line_and_status_2(run, command, shops, tmp_path):
    bad = shops.astype(object)
    bad.loc[88, "b"] = "oops"
    refusals = {
        "absent.csv": command("ewa", "run", tmp_path / "absent.csv", "--target", "y", status=2),
        "line 90, column 'b'": run(bad, status=2),
        "no column 'price'": run(shops, "--features", "a,price", status=2),
        "--order": run(shops, "--order", "sideways", status=2),
        "cannot write into": run(shops, out="table.csv/out", status=2),
    }
    for cause, result in refusals.items():
        assert cause in result.stderr and result.stderr.count("\n") == 1 and not result.stdout
    assert not (tmp_path / "out").exists()


def test_standard_input_no_task_and_one_row(command):
    result = command("ewa", "run", "-", "--target", "y", stdin="x;y\n1,5;2\n")
    assert "1 row in 1 task" in result.stdout


PUBLISHED = {
    "bike_hour.csv": ("--target", "cnt", "--task", "hr"),
    "parkinsons_updrs.tsv": ("--target", "total_UPDRS", "--task", "subject#"),
    "AirQualityUCI_semicolon_decimal_comma.csv": ("--target", "CO(GT)", "--missing", "-200"),
    "AirQualityUCI_bom_trailing_empty.csv": ("--target", "CO(GT)", "--missing", "-200"),
    "GISTEMP_title_row.csv": ("--target", "Dec"),
    "WorldBank_life_expectancy_CR_newlines.csv": ("--target", "2000", "--features", "1980,1990"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_the_first_rows_of_files_as_published(command, public_data, tmp_path, name):
    (tmp_path / name).write_bytes(b"".join((public_data / "as-published" / name).read_bytes().splitlines(True)[:400]))
    printed = json.loads(command("ewa", "run", tmp_path / name, *PUBLISHED[name], "--json").stdout)
    assert printed["loss"] < printed["baseline_loss"]


@pytest.mark.slow
def test_a_new_run_keeps_the_earlier_results_aside(run, shops, tmp_path):
    run(shops)
    earlier = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    run(shops.assign(y="no number"), status=2)
    assert not (tmp_path / "out" / "earlier-1").exists()
    assert str(tmp_path / "out" / "earlier-1") in run(shops[:30]).stderr
    assert {path.name: path.read_bytes() for path in (tmp_path / "out" / "earlier-1").iterdir()} == earlier
    assert "earlier-2" in run(shops[:30]).stderr and "Keeping" not in run(shops, "--resume").stderr


def test_the_second_of_two_runs_into_one_folder_is_refused(run, shops, tmp_path):
    with claimed(tmp_path / "out"):
        assert "another run is writing" in run(shops, status=2).stderr
    assert len(run(shops).rows) == 90


def test_no_output_replaces_an_input(run, command, shops, tmp_path):
    run(shops)
    table, model, predictions = (
        tmp_path / "table.csv",
        tmp_path / "out" / "model.ewa",
        tmp_path / "out" / "predictions.csv",
    )
    (tmp_path / "link.csv").symlink_to(table)
    before = [path.read_bytes() for path in (table, model, predictions)]
    for arguments in (
        ("predict", model, table, "--out", table),
        ("predict", model, table, "--out", tmp_path / "link.csv"),
        ("predict", model, table, "--out", model),
        ("predict", model, predictions, "--out", tmp_path / "out"),
        ("run", predictions, "--target", "y", "--out", tmp_path / "out"),
        ("aggregate", predictions, "--target", "y", "--out", tmp_path / "out"),
    ):
        assert "would replace the input" in command("ewa", *arguments, status=2).stderr
    assert [path.read_bytes() for path in (table, model, predictions)] == before


@pytest.mark.slow
def test_redirected_output_is_utf_8_in_any_locale(run_python, tmp_path):
    (tmp_path / "t.csv").write_text("y,größe 店\n1,1\n2,3\n4,3\n", "utf-8")
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": 0, "PYTHONUTF8": 0, "PYTHONIOENCODING": "cp1252"}
    assert "größe 店" in run_python("-m", "ewa", "aggregate", tmp_path / "t.csv", "--target", "y", **locale)
