"""Files of format 1 open whole. They are never written again: a later format adds its own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn

import dcml_bridge
import ewa

FOLDER = Path(__file__).with_name("format_1")
TABLE = pd.read_csv(FOLDER / "table.csv")
LEARNED, NEW = TABLE[:120], TABLE[120:]
FEATURES = ["a", "b", "c"]
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
NAMES = ["regressor", "classifier", "ewall", "dcml", "dcml_from_paper"]


def answers(name):
    """What the model says as it stands. The file of answers goes on with those after one more task."""
    path, X = FOLDER / f"{name}.ewa", NEW[FEATURES]
    if name.startswith("dcml"):
        meta = dcml_bridge.load(path)
        return [*meta.phi, meta.beta, meta.tasks_seen]
    model = ewa.load(path)
    if name == "ewall":
        past = model.posterior.loss.evaluate_many(model.cloud.values[:3])
        return [*model.cloud.mean(), model.cloud.log_evidence, *past]
    if name == "classifier":
        said = model.predict_proba(X, tasks=NEW.shop)
    else:  # only the point predictions are promised, and they are the middles of the recorded intervals
        recorded = np.reshape(ANSWERS[name][9 : 9 + 2 * len(X)], (-1, 2))
        said = model.predict(X, tasks=NEW.shop)[:, None] + recorded - recorded.mean(axis=1, keepdims=True)
    return [*model.index_, *list(model.structure_weights_.values())[: 6 if name == "regressor" else 5], *said.ravel()]


@pytest.mark.parametrize("name", NAMES)
def test_a_model_gives_the_answers_that_it_gave_when_it_was_saved(name):
    found = answers(name)
    np.testing.assert_allclose(found, ANSWERS[name][: len(found)], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_an_estimator_is_whole_and_goes_on_learning(name, tmp_path):
    model = ewa.load(FOLDER / f"{name}.ewa")
    y = TABLE.y if name == "regressor" else TABLE.y > 0
    assert (model.n_samples_seen_, model.tasks_, model.particles) == (120, ["north", "south", "east"], 16)
    np.testing.assert_allclose(model.describe().features["mean"], LEARNED[FEATURES].mean())
    model.save(tmp_path / "again.ewa")
    fresh = sklearn.clone(model).partial_fit(LEARNED[FEATURES], y[:120], tasks=LEARNED.shop)
    found, again, expected = (
        one.learn_rows(NEW[FEATURES], y[120:], tasks=NEW.shop)
        for one in (model, ewa.load(tmp_path / "again.ewa"), fresh)
    )
    np.testing.assert_array_equal(found.predictions, again.predictions)
    assert np.abs(found.predictions - expected.predictions).mean() < 0.1 * y.std()


def test_ewall_goes_on_towards_the_law_of_all_its_tasks():
    model = ewa.load(FOLDER / "ewall.ewa")
    model.learn_task(NEW[FEATURES], NEW.y)
    draws = model.posterior.sample(rng=0).values.reshape(-1, 3)
    error = draws.std(axis=0) * np.sqrt(2 * (model.cloud.weights**2).sum())
    assert model.tasks_seen == 4 and np.all(np.abs(model.cloud.mean() - draws.mean(axis=0)) < 4 * error)


@pytest.mark.parametrize("name", ["dcml", "dcml_from_paper"])
def test_dcml_goes_on_as_recorded(name):
    meta = dcml_bridge.load(FOLDER / f"{name}.ewa")
    found = [*meta.learn_task(NEW[FEATURES], NEW.y).weights, *meta.phi]
    np.testing.assert_allclose(found, ANSWERS[name][-len(found) :], rtol=1e-4, atol=1e-5)


def test_a_checkpoint_resumes(command, tmp_path):
    shutil.copy(FOLDER / "run.ewa", tmp_path / "model.ewa")
    options = ("--task", "shop", "--target", "y", "--out", tmp_path, "--resume")
    assert f"after row {len(LEARNED)}" in command("ewa", "run", FOLDER / "table.csv", *options).stderr
    rows = pd.read_csv(tmp_path / "predictions.csv")
    expected = ANSWERS["run"]
    np.testing.assert_allclose(rows.prediction[: len(LEARNED)], expected, rtol=1e-12)
    assert np.mean((rows.prediction - rows.y)[len(LEARNED) :] ** 2) < 0.2 * NEW.y.var()


GROUPS = np.arange(12) % 2
MOMENTS = np.datetime64("2020-01-01T00:00:00.000000001") + GROUPS.astype("m8[D]")
TIMES = {  # the classes and the tasks of the model in each file
    "days": (np.datetime64("2020-01-01") + GROUPS, [("shop", moment) for moment in MOMENTS]),
    "nanoseconds": (MOMENTS, GROUPS.astype("m8[ns]")),
    "months": (GROUPS.astype("m8[ns]"), GROUPS.astype("m8[M]")),
}


@pytest.mark.parametrize("name", TIMES)
def test_labels_that_were_numpy_times_match_their_input_also_once_saved_again(name, tmp_path):
    y, tasks = TIMES[name]
    X = np.zeros((12, 1))  # so only the task tells the class
    accuracy = 0.5 if name == "nanoseconds" else 1  # that file holds one class for all its rows
    ewa.load(FOLDER / f"{name}.ewa").save(tmp_path / "again.ewa")
    for path in (FOLDER / f"{name}.ewa", tmp_path / "again.ewa"):
        model = ewa.load(path)
        assert model.score(X, y, tasks=tasks) == accuracy and len(model.links(tasks[:2])) == 2
        assert model.predict_one(X[1], task=tasks[1]) == model.classes_[1]
        model.partial_fit(X, y, tasks=tasks, classes=y[:2]).learn_one(X[0], y[0], task=tasks[0])
        assert list(model.describe().task_rows.values()) == [13, 12]
        assert model.fit(X, y, tasks=tasks).classes_.dtype == y.dtype
