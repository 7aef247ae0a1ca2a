"""The default rule around the user's own learners."""

import copy
import pickle

import numpy as np
import pytest

import dcml_bridge
from dcml_bridge import DCML, GibbsLearner, RLMLearner, SGDLearner, SGLDLearner
from tests.dcml_bridge.parts import Ridge, default, outcome, poster, tasks

GRID = np.linspace(-2, 2, 40)[:, None]


class Bumps:
    """Plain gradient descent, which diverges at a large strength, on twelve bumps of one x."""

    first_weights = np.zeros(12)

    def basis(self, X):
        return np.exp(-4 * (X - np.linspace(-2, 2, 12)) ** 2)

    def predict(self, X, weights):
        return self.basis(X) @ weights

    def risk(self, X, y, weights):
        return np.mean((self.predict(X, weights) - y) ** 2)

    def learn(self, X, y, phi, strength, rng):
        basis = self.basis(X)
        for _ in range(20):
            phi -= strength / 20 * 2 * basis.T @ (basis @ phi - y) / len(y)
        return phi


def curves(count, unit=1.0, unrelated=False):
    rng = np.random.default_rng(0)
    for side in np.cumsum(rng.random(count) < 0.1) % 3:
        phase = rng.uniform(0, 7) if unrelated else 2 * side
        X = rng.uniform(-2, 2, (6, 1))
        y = np.sin(2.5 * X[:, 0] + phase) + 0.1 * rng.normal(size=6)
        yield X, unit * y, unit * np.sin(2.5 * GRID[:, 0] + phase)


def error(memory, stream):
    meta = DCML(Bumps(), memory=memory, rng=0)
    return np.mean([(meta.learn_task(X, y).predict(GRID) - truth) ** 2 for X, y, truth in stream])


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_environments_that_come_back_are_learned_in_any_unit(unit):
    assert error(8, curves(600, unit)) < error(0, curves(600, unit)) / 3


def test_unrelated_tasks_cost_little():
    assert error(8, curves(400, unrelated=True)) < 1.1 * error(0, curves(400, unrelated=True))


def test_the_state_does_not_grow():
    meta = DCML(Bumps(), memory=2, rng=0)
    sizes = [len(pickle.dumps(meta)) for X, y, _ in curves(300, unrelated=True) if meta.learn_task(X, y)]
    assert max(sizes[100:]) < 1.05 * max(sizes[:100])


def test_a_saved_model_and_a_copy_go_on_with_the_same_bits(tmp_path):
    stream = [(X, y) for X, y, _ in curves(60)]
    meta = default(Bumps())
    meta.metadata_["shop"] = ["a"]
    outcome(meta, stream[:40])
    meta.save(tmp_path / "m")
    loaded, snapshot = dcml_bridge.load(tmp_path / "m", base=Bumps()), copy.copy(meta)
    meta.metadata_["shop"].append("b")
    assert outcome(meta, stream[40:]) == outcome(loaded, stream[40:]) == outcome(snapshot, stream[40:])
    assert loaded.metadata_ == snapshot.metadata_ == {"shop": ["a"]}


def test_a_learner_that_always_fails_is_named():
    class Broken(Bumps):
        def learn(self, X, y, phi, strength, rng):
            return phi * np.nan

    meta = default(Broken())
    with pytest.raises(ValueError, match="even at a low strength"):
        meta.learn_task(*next(curves(1))[:2])
    assert meta.tasks_seen == 0


def test_phi_follows_a_learner_that_has_only_learn(tmp_path):
    class Shifted(Ridge):
        def learn(self, X, y, phi, strength, rng):
            return np.linalg.lstsq(X, y)[0] + 5

    stream = tasks()[:4] * 5
    shifted, exact, built_in = default(Shifted()), default(Ridge()), default(RLMLearner())
    for meta in (shifted, exact, built_in):
        outcome(meta, stream)
    np.testing.assert_allclose(exact.phi, built_in.phi)
    np.testing.assert_allclose(shifted.phi, built_in.phi + 5, atol=0.2)
    shifted.save(tmp_path / "m")
    assert outcome(dcml_bridge.load(tmp_path / "m", base=Shifted()), stream) == outcome(shifted, stream)


@pytest.mark.parametrize("rule", [default, poster])
@pytest.mark.parametrize("learner", [GibbsLearner, RLMLearner, SGDLearner, SGLDLearner, Ridge])
def test_a_linear_step_predicts(rule, learner):
    X, y = tasks()[0]
    step = rule(learner()).learn_task(X, y)
    np.testing.assert_array_equal(step.predict(X[:3].tolist()), X[:3] @ step.weights)
    with pytest.raises(ValueError, match=r"X must have the shape \(any, 3\)"):
        step.predict(X[:, :2])
