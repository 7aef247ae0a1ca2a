"""Models that the second release saved open whole, and predict as they did. The files are never written again."""

import json
from pathlib import Path

import numpy as np

import ewa

FOLDER = Path(__file__).with_name("format_2")
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
X, Y = ewa.simulate(7, 20, 3, rng=0)[1][6]


def test_an_ewall():
    learner = ewa.load(FOLDER / "ewall.ewa")
    assert (learner.tasks_seen, learner.discount, len(learner.posterior.loss.tasks.y)) == (6, 1.0, 120)
    np.testing.assert_allclose(learner.learn_task(X, Y).predictions, ANSWERS["ewall"], atol=1e-5)


def test_a_regressor():
    model = ewa.load(FOLDER / "regressor.ewa")
    assert model.n_samples_seen_ == 120 and list(model.tasks_) == list(range(6))
    np.testing.assert_allclose(model.predict(X, tasks=[5] * 20), ANSWERS["regressor"], atol=1e-6)
