"""Dated models of all three releases open as they were, and take up the clock when they next learn.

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
every_release = pytest.mark.parametrize("release", ["format_1", "format_2", "format_3"])


@every_release
def test_it_opens_whole(release, tmp_path):
    ewa.load(FOLDER / release / "weeks.ewa").save(tmp_path / "again.ewa")
    recorded = pd.read_csv(FOLDER / release / "weeks_answers.csv").prediction
    for model in map(ewa.load, (FOLDER / release / "weeks.ewa", tmp_path / "again.ewa")):
        assert (model.tasks_, model.task_column, model.n_samples_seen_) == (["a", "b"], "shop", 80)
        learned = TABLE[~IS_LAST].sort_values(["week", "shop"] if release == "format_3" else ["shop", "week"])
        np.testing.assert_array_equal(model.remembered().y, learned.y)
        np.testing.assert_allclose(model.predict(TABLE[IS_LAST][model.feature_names_in_]), recorded, rtol=1e-6)


@every_release
def test_an_update_replaces_its_rows_and_puts_them_in_time_order(release, command, tmp_path):
    shutil.copy(FOLDER / release / "weeks.ewa", path := tmp_path / "model.ewa")
    table = TABLE.assign(y=TABLE.y + 5 * (TABLE.index == 20))
    said = command("ewa", "update", path, "-", "--json", "--out", tmp_path, stdin=table.to_csv(index=False)).stdout
    counts = [json.loads(said)[key] for key in ("new", "replaced", "unchanged")]
    # The first two formats do not say that row 7's price was missing, so that row is replaced too.
    assert counts == ([2, 1, 79] if release == "format_3" else [2, 2, 78])
    model, X = ewa.load(path), table.drop(columns="y")
    fresh = ewa.SingleIndexRegressor(task_column="shop", random_state=0).partial_fit(X, table.y)
    np.testing.assert_allclose(model.predict(X[IS_LAST]), fresh.predict(X[IS_LAST]))


@pytest.mark.parametrize("target", ["up", "grade"])
def test_a_classifier_of_the_commands_keeps_its_rows_and_their_forecasts(target):
    """Each learned the first 64 rows of grades.csv. The answers are those of its run, and then for the last four."""
    table, recorded = (pd.read_csv(FOLDER / "format_3" / name) for name in ("grades.csv", f"{target}_answers.csv"))
    model, X = ewa.load(FOLDER / "format_3" / f"{target}.ewa"), table[["day", "shop", "x"]]
    recorded, rows = recorded[[f"p({label})" for label in model.classes_]].to_numpy(), model.remembered()
    assert model.classes_[rows.y.astype(int)].tolist() == table[target][rows.lines].tolist() and len(rows) == 64
    np.testing.assert_allclose(model.predict_proba(X[64:]), recorded[64:], atol=1e-6)
    first = model.remembered_forecasts().predictions
    np.testing.assert_allclose(first, recorded[rows.lines] if first.ndim == 2 else recorded[rows.lines, 1], atol=1e-6)
    with pytest.warns(UserWarning, match="already learned"):
        assert model.partial_fit(X, table[target]).n_samples_seen_ == 68
