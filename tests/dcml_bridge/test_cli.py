import json

import numpy as np
import pandas as pd
import pytest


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
