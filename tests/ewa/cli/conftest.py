import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def shops():
    """90 rows of three interleaved tasks, whose labels a careless reader would merge."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": np.tile(["NA", "01", "1"], 30), "a": rng.normal(size=90), "b": rng.normal(size=90)})
    return table.assign(y=np.tile([0, 5, 10], 30) + np.tanh(table.a - table.b) + 0.1 * rng.normal(size=90)).round(4)


@pytest.fixture
def run(command, tmp_path):
    """`ewa run` on a DataFrame. Returns the result, with predictions.csv as `rows`."""

    def go(table, *options, out="out", status=0):
        table.to_csv(tmp_path / "table.csv", index=False)
        arguments = ("--task", "shop", "--target", "y", "--out", tmp_path / out, *options)
        result = command("ewa", "run", tmp_path / "table.csv", *arguments, status=status)
        if not status:
            exact = {"dtype": {"task": str}, "keep_default_na": False, "na_values": ""}
            result.rows = pd.read_csv(tmp_path / out / "predictions.csv", **exact)
        return result

    return go
