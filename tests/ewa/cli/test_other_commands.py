import io
import json

import numpy as np
import pandas as pd
import pytest

import ewa

pytestmark = pytest.mark.slow


def test_predict_matches_columns_by_name_and_learns_nothing(run, command, shops, tmp_path):
    run(shops)
    path = tmp_path / "out" / "model.ewa"
    before, new = path.read_bytes(), shops[["b", "shop", "a"]][:4].assign(shop=["1", "01", "NA", "new"])
    result = command("ewa", "predict", path, "-", "--level", 0.5, stdin=new.to_csv(index=False))
    found = pd.read_csv(io.StringIO(result.stdout))
    np.testing.assert_allclose(
        found[["lower", "upper"]], ewa.load(path).predict_interval(new[["a", "b"]], tasks=new.shop, level=0.5)
    )
    assert "'new'" in result.stderr and path.read_bytes() == before
    assert "no column 'b'" in command("ewa", "predict", path, "-", stdin="a,shop\n1,1\n", status=2).stderr


@pytest.mark.parametrize("named", [True, False])
def test_predict_with_a_model_from_python(command, shops, tmp_path, named):
    X, tasks = shops[["a", "b"]] if named else shops[["a", "b"]].to_numpy(), np.arange(90) % 3
    model = ewa.SingleIndexRegressor(random_state=0).fit(X, shops.y, tasks=tasks)
    model.save(tmp_path / "m")
    table = shops[["a", "b"]].assign(store=tasks).to_csv(index=False)
    printed = command("ewa", "predict", tmp_path / "m", "-", "--task", "store", stdin=table).stdout
    np.testing.assert_allclose(pd.read_csv(io.StringIO(printed)).prediction, model.predict(X, tasks=tasks))


def test_diagnose(run, command, shops, tmp_path):
    import xarray

    run(shops.rename(columns={"a": r"$\frac{$ km/h"}))
    verdict = json.loads(command("ewa", "diagnose", tmp_path / "out" / "model.ewa", "--json").stdout)
    assert verdict["converged"] and min(verdict["ess"].values()) > 400
    with xarray.open_dataset(tmp_path / "out" / "posterior.nc", group="posterior") as saved:
        assert saved.x.shape == (4, 1000, 2) and saved.coordinate.values.tolist() == [r"$\frac{$ km/h", "b"]
        command("ewa", "diagnose", tmp_path / "out" / "model.ewa", "--draws", 30)  # while a reader has the file open
        assert np.isfinite(saved.x).all()
    with xarray.open_dataset(tmp_path / "out" / "posterior.nc", group="posterior") as saved:
        assert saved.x.shape == (4, 30, 2)
    for name in ("trace.png", "rank.png"):
        assert (tmp_path / "out" / name).read_bytes().startswith(b"\x89PNG")
    assert "Not converged" in command("ewa", "diagnose", tmp_path / "out" / "model.ewa", "--draws", 20).stdout
    assert "damaged" in command("ewa", "diagnose", tmp_path / "table.csv", status=2).stderr


def test_aggregate(command, tmp_path):
    table = "week,y,good,bad\n" + "".join(f"w{k},{k},{k + 0.5 if k != 7 else ''},{k - 4}\n" for k in range(30))
    printed = json.loads(
        command("ewa", "aggregate", "-", "--target", "y", "--json", "--out", tmp_path, stdin=table).stdout
    )
    assert printed["best_expert"] == "good" and printed["loss"] < printed["average_loss"]
    assert pd.read_csv(tmp_path / "weights.csv").loc[7].tolist() == [0, 1]
    assert pd.read_csv(tmp_path / "predictions.csv").prediction[7] == 3


def test_help_loads_nothing_heavy(run_python):
    script = "import sys, ewa.cli, dcml_bridge.cli; print({'numpy', 'numba', 'pandas'} & set(sys.modules))"
    assert run_python("-c", script) == "set()"
    assert "diagnose" in run_python("-m", "ewa", "--help") and "few-shot" in run_python("-m", "dcml_bridge", "--help")


def test_a_first_run_says_that_it_compiles(capsys):
    import numba

    from ewa.cli.shell import working

    function = numba.njit(lambda: 1)
    for notices in (1, 0):
        with working():
            function()
        assert capsys.readouterr().err.count("Compiling") == notices


def test_the_advice_of_diagnose_is_in_flags(run, command, shops, tmp_path):
    run(shops)
    model = tmp_path / "out" / "model.ewa"
    assert "--draws " in command("ewa", "diagnose", model, "--draws", 20, "--method", "slice", "--warmup", 100).stdout
    assert "--particles " in command("ewa", "diagnose", model, "--method", "smc", "--particles", 32).stdout


def test_the_version_is_one(command):
    import dcml_bridge
    import samplers

    assert samplers.__version__ == dcml_bridge.__version__ == ewa.__version__
    for program in ("ewa", "dcml"):
        assert command(program, "--version").stdout == f"ewa-engine {ewa.__version__}\n"


def test_the_demo_finds_its_true_index_and_shows_that_it_mixes(command, tmp_path):
    from ewa.cli.demo import made_up_shops

    command("ewa", "demo", "--out", tmp_path)
    table, truth = made_up_shops(0)
    found = ewa.load(tmp_path / "model.ewa").describe().features.weight[truth.index]
    assert table.sales.min() > 0 and (found - truth).abs().max() < 0.04
    assert "on the last posterior pass the diagnosis" in (tmp_path / "report.html").read_text("utf-8")


def test_aggregate_under_another_loss(command):
    table = "y,low,high\n" + "".join(f"{k % 10},0,8.5\n" for k in range(200))
    arguments = "ewa", "aggregate", "-", "--target", "y", "--loss"
    assert json.loads(command(*arguments, "pinball:0.9", "--json", stdin=table).stdout)["best_expert"] == "high"
    assert json.loads(command(*arguments, "pinball:0.1", "--json", stdin=table).stdout)["best_expert"] == "low"
    assert "a number must follow" in command(*arguments, "pinball:high", stdin=table, status=2).stderr
    scores = "y,right,wrong\n" + "no,-2,2\nyes,2.5,-2.5\n" * 50
    assert "best expert in hindsight, right" in command(*arguments, "hinge", stdin=scores).stdout
