"""Models that the second and third releases saved open whole, and predict as they did.

The files are never written again.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import ewa

pytestmark = pytest.mark.parametrize(
    "folder", [Path(__file__).with_name(f"format_{k}") for k in (2, 3)], ids=["2", "3"]
)
X, Y = ewa.simulate(7, 20, 3, rng=0)[1][6]


def answers(folder):
    return json.loads((folder / "answers.json").read_text())


def test_an_ewall(folder):
    learner = ewa.load(folder / "ewall.ewa")
    assert (learner.tasks_seen, learner.discount, len(learner.posterior.loss.tasks.y)) == (6, 1.0, 120)
    np.testing.assert_allclose(learner.learn_task(X, Y).predictions, answers(folder)["ewall"], atol=1e-5)


def test_a_regressor(folder):
    model = ewa.load(folder / "regressor.ewa")
    assert model.n_samples_seen_ == 120 and list(model.tasks_) == list(range(6))
    np.testing.assert_allclose(model.predict(X, tasks=[5] * 20), answers(folder)["regressor"], atol=1e-6)
