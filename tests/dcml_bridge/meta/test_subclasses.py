import numpy as np
import pytest

from dcml_bridge import BOCPD, DCML, Boundaries, GibbsLearner, RLMLearner, SGDLearner, SGLDLearner, Window, load
from samplers import Loss
from tests.dcml_bridge.parts import default, outcome, poster, tasks


def empty_subclass(parent):
    """A grandchild that even has its parent's name and module."""
    child = type("Child", (parent,), {})
    return type(parent.__name__, (child,), {"__module__": parent.__module__})


def assert_same_and_loads(mine, parent, stream, path, **parts):
    assert outcome(mine, stream[:6]) == outcome(parent, stream[:6])
    mine.save(path)
    loaded = load(path, **parts)
    assert outcome(loaded, stream[6:]) == outcome(parent, stream[6:])
    return loaded


@pytest.mark.parametrize("rule", [default, poster])
@pytest.mark.parametrize(
    ("kind", "loss"),
    [(RLMLearner, "logistic"), (SGDLearner, "softmax"), (SGLDLearner, "huber"), (GibbsLearner, "squared")],
)
def test_an_empty_subclass_of_a_learner_and_of_dcml_is_its_parent(tmp_path, rule, kind, loss):
    mine = rule(empty_subclass(kind)(loss), empty_subclass(DCML))
    loaded = assert_same_and_loads(mine, rule(kind(loss)), tasks(loss), tmp_path / "m")
    assert type(loaded) is DCML and type(loaded.base) is kind


@pytest.mark.parametrize(("kind", "setting"), [(BOCPD, 0.2), (Window, 3), (Boundaries, [2, 8])])
def test_an_empty_subclass_of_a_detector_is_its_parent(tmp_path, kind, setting):
    mine = poster(RLMLearner(), detector=empty_subclass(kind)(setting))
    assert_same_and_loads(mine, poster(RLMLearner(), detector=kind(setting)), tasks(), tmp_path / "m")


def test_an_empty_subclass_of_a_loss_is_its_parent(tmp_path):
    mine = default(RLMLearner(empty_subclass(Loss)("logistic")))
    assert_same_and_loads(mine, default(RLMLearner("logistic")), tasks("logistic"), tmp_path / "m")


@pytest.mark.parametrize(("loss", "classes"), [("logistic", None), ("softmax", 5)])
def test_an_overriding_learn_is_called_and_is_scored_by_its_parents_loss(tmp_path, loss, classes):
    calls = []

    class Watched(RLMLearner):
        def learn(self, X, y, phi, strength, rng):
            calls.append(strength)
            return super().learn(X, y, phi, strength, rng=rng)

    base = Watched(loss, classes=classes)
    parent = default(RLMLearner(loss, classes=classes))
    assert_same_and_loads(default(base), parent, tasks(loss), tmp_path / "m", base=base)
    assert len(calls) == len(tasks())
    with pytest.raises(ValueError, match="pass base="):
        load(tmp_path / "m")


def test_overriding_constants_may_return_a_pair(tmp_path):
    class Tight(RLMLearner):
        def constants(self, rows, weights, lipschitz, growth):
            return 0.25, 0.0

    meta = poster(Tight())
    step = meta.learn_task(*tasks()[0])
    assert step.strength == pytest.approx((step.beta / 0.25 + 2) / 2)
    meta.save(tmp_path / "m")
    with pytest.raises(ValueError, match="pass base="):
        load(tmp_path / "m")


def test_a_subclass_may_skip_its_parents_constructor():
    class Still(SGDLearner):
        def __init__(self):
            pass

        def learn(self, X, y, phi, strength, rng):
            return phi + 1

    np.testing.assert_array_equal(default(Still()).learn_task(*tasks()[0]).weights, np.ones(3))


def test_an_overriding_detector_is_your_own(tmp_path):
    class Eager(BOCPD):
        def detect(self, state, task, weights):
            return True, super().detect(state, task, weights)[1]

    metas = [poster(RLMLearner(), detector=Eager()) for _ in range(2)]
    loaded = assert_same_and_loads(*metas, tasks(), tmp_path / "m", detector=Eager())
    assert loaded.learn_task(*tasks()[0]).hopped
    with pytest.raises(ValueError, match="pass detector="):
        load(tmp_path / "m")
