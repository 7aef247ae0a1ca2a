import io
import json

import numpy as np
import pandas as pd
import pytest

from dcml_bridge import DCML, RLMLearner

pytestmark = pytest.mark.slow


def test_an_experiment_writes_its_table_and_plots(command, tmp_path):
    result = command(
        "dcml", "few-shot", "--tasks", 40, "--p", 0, "--p", 0.2, "--learner", "rlm", "--out", tmp_path, "--json"
    )
    table = pd.read_csv(tmp_path / "results.csv").set_index(["p", "method"])
    assert table.loss.tolist() == pytest.approx([row["loss"] for row in json.loads(result.stdout)["results"]])
    assert len(table) == 12 and table.share_of_alone[0, "default"] < 0.4 and table.hops[0.2, "paper-window"] == 3
    assert {path.name for path in tmp_path.glob("*.png")} == {"run_p0.png", "run_p0.2.png", "loss_against_p.png"}


def test_a_table(command, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": np.arange(600) % 50, "a": rng.normal(5, 100, 600), "b": rng.normal(size=600)})
    table = table.assign(y=1000 + 0.02 * table.a - table.b + 0.3 * rng.normal(size=600)).to_csv(index=False)
    printed = json.loads(
        command("dcml", "run", "-", "--task", "shop", "--target", "y", "--out", tmp_path, "--json", stdin=table).stdout
    )
    assert printed["tasks"] == 50 and printed["loss"] < 0.8 * printed["alone"]
    last = pd.read_csv(tmp_path / "tasks.csv").iloc[-1]
    assert [last["intercept"] - 999, last["w:a"] / 0.02, -last["w:b"]] == pytest.approx([1, 1, 1], abs=0.1)


def test_bad_input(command, tmp_path):
    assert "omniglot.npz" in command("dcml", "images", tmp_path, status=2).stderr
    assert "'gibbs'" in command("dcml", "synthetic", "--learner", "adam", status=2).stderr
    assert (
        "single row"
        in command(
            "dcml", "run", "-", "--task", "t", "--target", "y", stdin="t,x,y\na,1,1\nb,2,2\nc,3,5\n", status=2
        ).stderr
    )


SMALL_TABLE = "t,x,y\n" + "".join(f"{k % 2},{k},{k * k % 7}\n" for k in range(12))
RUN = ("--task", "t", "--target", "y", "--learner", "rlm")


@pytest.mark.parametrize("output", ["tasks.csv", "run.png"])
@pytest.mark.parametrize("out", [".", "absent/..", "linked"])
def test_an_output_never_replaces_the_input(command, tmp_path, output, out):
    table = tmp_path / output
    table.write_text(SMALL_TABLE)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked" / output).symlink_to(table)
    assert "replace the input" in command("dcml", "run", table, *RUN, "--out", tmp_path / out, status=2).stderr
    assert table.read_text() == SMALL_TABLE


def test_a_plot_that_fails_halfway_leaves_the_last_one(command, tmp_path, monkeypatch):
    def fill_the_disk(figure, stream, **options):
        stream.write(b"half")
        raise OSError("no space left")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fill_the_disk)
    (tmp_path / "run.png").write_bytes(b"last")
    command("dcml", "run", "-", *RUN, "--out", tmp_path, stdin=SMALL_TABLE, status=2)
    assert (tmp_path / "run.png").read_bytes() == b"last"
    assert {path.name for path in tmp_path.iterdir()} == {"run.png", "tasks.csv"}


def shops(target):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": np.repeat([f"s{k}" for k in range(12)], 20), "a": rng.normal(50, 10, 240)})
    table["day"] = rng.choice(["weekday", "weekend"], 240)
    sales = 100 + 0.3 * table.a + 2 * (table.day == "weekend") + 0.3 * rng.normal(size=240)
    classes = {"two": ["low", "top"], "three": ["low", "mid", "top"]}.get(target)
    return table.assign(y=sales if classes is None else pd.qcut(sales, len(classes), classes))


def run(command, table, out):
    options = ("--task", "shop", "--target", "y", "--learner", "rlm", "--out", out, "--json")
    printed = json.loads(command("dcml", "run", "-", *options, stdin=table.to_csv(index=False)).stdout)
    return printed, pd.read_csv(out / "predictions.csv")


def predicted(command, out, table):
    result = command("dcml", "predict", out / "model.ewa", "-", stdin=table.to_csv(index=False))
    return pd.read_csv(io.StringIO(result.stdout)), result.stderr


def test_row_predictions_give_the_loss_and_see_no_later_y(command, tmp_path):
    table = shops("number")
    printed, rows = run(command, table, tmp_path / "a")
    held_out = rows[rows.held_out == 1]
    assert ((held_out.y - held_out.prediction) ** 2).mean() == pytest.approx(printed["loss"])
    for cut in (5, 15, 105, 115):
        _, changed = run(command, table.assign(y=table.y + 9 * (table.index >= cut)), tmp_path / "b")
        np.testing.assert_array_equal(changed.prediction[: cut + 1], rows.prediction[: cut + 1])


def test_predict_uses_each_tasks_saved_weights_and_learns_a_new_task(command, tmp_path):
    table = shops("number")
    run(command, table, tmp_path)
    weights = pd.read_csv(tmp_path / "tasks.csv", index_col="task").loc[table.shop].reset_index()
    by_day = np.where(table.day == "weekend", weights["w:day=weekend"], weights["w:day=weekday"])
    rows, _ = predicted(command, tmp_path, table[["day", "a", "shop"]])
    np.testing.assert_allclose(rows.prediction, weights.intercept + weights["w:a"] * table.a + by_day)

    new = table[:20].assign(shop="new", y=(table.y + 30)[:15])
    rows, warnings = predicted(command, tmp_path, new)
    assert "'new'" in warnings
    np.testing.assert_allclose(rows.prediction, table.y[:20] + 30 * (np.arange(20) >= 15), atol=1.5)


@pytest.mark.parametrize("target", ["two", "three"])
def test_classes_are_named(command, tmp_path, target):
    table = shops(target)
    run(command, table, tmp_path)
    rows, _ = predicted(command, tmp_path, table.drop(columns="y"))
    assert (rows.likeliest == table.y).mean() > 0.85
    np.testing.assert_allclose(rows[[f"p({name})" for name in table.y.cat.categories]].sum(axis=1), 1)


def test_predict_refuses_a_model_that_knows_no_columns(command, tmp_path):
    DCML(RLMLearner()).save(tmp_path / "m")
    assert "dcml run" in command("dcml", "predict", tmp_path / "m", "-", stdin=SMALL_TABLE, status=2).stderr


@pytest.mark.usefixtures("one_torch_thread")
def test_the_network_experiment(command, public_data, tmp_path):
    methods = ("--method", "alone", "--method", "default")
    command("dcml", "images", public_data / "images", "--network", "--tasks", 120, *methods, "--out", tmp_path)
    errors = pd.read_csv(tmp_path / "results.csv", index_col="method")
    assert errors.loss["default"] < errors.loss["alone"] - 0.05
    assert errors.omniglot["default"] < errors.omniglot["alone"] + 0.02 < 0.25
    assert {"accuracy_p0.2.png", "accuracy_against_p.png"} < {path.name for path in tmp_path.iterdir()}
