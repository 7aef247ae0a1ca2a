"""Dated models of both releases open as they were, and take up the clock when they next learn.

Each was made by `ewa run` on weeks.csv without its last week. That table has one shop after the other.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ewa

FOLDER = Path(__file__).parent
TABLE = pd.read_csv(FOLDER / "format_2" / "weeks.csv")
IS_LAST = TABLE.week == TABLE.week.max()
both = pytest.mark.parametrize("release", ["format_1", "format_2"])


@both
def test_it_opens_whole(release, tmp_path):
    ewa.load(FOLDER / release / "weeks.ewa").save(tmp_path / "again.ewa")
    recorded = pd.read_csv(FOLDER / release / "weeks_answers.csv").prediction
    for model in map(ewa.load, (FOLDER / release / "weeks.ewa", tmp_path / "again.ewa")):
        assert (model.tasks_, model.task_column, model.n_samples_seen_) == (["a", "b"], "shop", 80)
        np.testing.assert_array_equal(model.remembered().y, TABLE.y[~IS_LAST])
        np.testing.assert_allclose(model.predict(TABLE[IS_LAST][model.feature_names_in_]), recorded, rtol=1e-6)


@both
def test_an_update_replaces_its_rows_and_puts_them_in_time_order(release, command, tmp_path):
    shutil.copy(FOLDER / release / "weeks.ewa", path := tmp_path / "model.ewa")
    table = TABLE.assign(y=TABLE.y + 5 * (TABLE.index == 20))
    said = command("ewa", "update", path, "-", "--json", "--out", tmp_path, stdin=table.to_csv(index=False)).stdout
    counts = [json.loads(said)[key] for key in ("new", "replaced", "unchanged")]
    assert counts == [2, 2, 78]  # the file does not say that row 7's price was missing, so that row is replaced too
    model, X = ewa.load(path), table.drop(columns="y")
    fresh = ewa.SingleIndexRegressor(task_column="shop", random_state=0).partial_fit(X, table.y)
    np.testing.assert_allclose(model.predict(X[IS_LAST]), fresh.predict(X[IS_LAST]))
