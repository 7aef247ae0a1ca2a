"""Files of format 1 open whole. They are never written again: a later format adds its own, and a migration."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dcml_bridge
import ewa

FOLDER = Path(__file__).with_name("format_1")
TABLE = pd.read_csv(FOLDER / "table.csv")
LEARNED, NEW = TABLE[:120], TABLE[120:]
FEATURES = ["a", "b", "c"]
NAMES = ["regressor", "classifier", "ewall", "dcml", "dcml_from_paper"]


def answers(name):
    """What the model says as it stands, and about the next task."""
    path, X, y = FOLDER / f"{name}.ewa", NEW[FEATURES], NEW.y.to_numpy()
    if name.startswith("dcml"):
        meta = dcml_bridge.load(path)
        return [*meta.phi, meta.beta, meta.tasks_seen, *meta.learn_task(X, y).weights, *meta.phi]
    model = ewa.load(path)
    if name == "ewall":
        past = model.posterior.loss.evaluate_many(model.cloud.values[:3])
        return [*model.cloud.mean(), model.cloud.log_evidence, *past, *model.learn_task(X, y).predictions]
    said = model.predict_interval if name == "regressor" else model.predict_proba
    now = [*model.index_, *model.structure_weights_.values(), *said(X, tasks=NEW.shop).ravel()]
    return [*now, *model.learn_task(X[:3], y[:3] if name == "regressor" else y[:3] > 0, task="north").predictions]


@pytest.mark.parametrize("name", NAMES)
def test_a_model_gives_the_answers_that_it_gave_when_it_was_saved(name):
    expected = json.loads((FOLDER / "answers.json").read_text())[name]
    np.testing.assert_allclose(answers(name), expected, rtol=1e-4, atol=1e-5)


def test_a_checkpoint_resumes(command, tmp_path):
    shutil.copy(FOLDER / "run.ewa", tmp_path / "model.ewa")
    options = ("--task", "shop", "--target", "y", "--out", tmp_path, "--resume")
    assert f"after row {len(LEARNED)}" in command("ewa", "run", FOLDER / "table.csv", *options).stderr
    rows = pd.read_csv(tmp_path / "predictions.csv")
    expected = json.loads((FOLDER / "answers.json").read_text())["run"]
    np.testing.assert_allclose(rows.prediction[: len(LEARNED)], expected, rtol=1e-12)
    assert np.mean((rows.prediction - rows.y)[len(LEARNED) :] ** 2) < 0.2 * NEW.y.var()
