import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from dcml_bridge import DCML, Boundaries, GibbsLearner, RLMLearner, SGDLearner, SGLDLearner, Window, load
from dcml_bridge.learners.base import BaseLearner, Constants, Rows
from samplers import Loss
from tests.dcml_bridge.parts import Counting, Ridge, default, log_cosh, log_cosh_slope, outcome, poster, tasks

FORMAT_1 = Path(__file__).parents[2] / "ewa" / "storage" / "format_1"
OWN_LOSS = {"loss": log_cosh, "gradient": log_cosh_slope}


def assert_saving_changes_nothing(meta, stream, path, **parts):
    for task in stream:
        meta.save(path)
        assert outcome(load(path, **parts), [task]) == outcome(meta, [task])


@pytest.mark.parametrize("rule", [default, poster])
@pytest.mark.parametrize(
    ("base", "loss", "parts"),
    [
        (GibbsLearner(output="draw", scale=0.5, sub_gaussian=2.0), "squared", {}),
        (SGLDLearner(Loss("huber", 0.5), batch=9, rate=50.0), "squared", {}),
        (SGDLearner("softmax", steps=4, classes=4), "softmax", {}),
        (RLMLearner(**OWN_LOSS), "squared", OWN_LOSS),
        (RLMLearner(Loss(log_cosh, derivative=log_cosh_slope)), "squared", OWN_LOSS),
        (RLMLearner(Loss(log_cosh)), "squared", {"loss": log_cosh}),
        (Ridge(), "squared", {"base": Ridge()}),
    ],
)
def test_a_saved_meta_learner_goes_on_with_the_same_bits(tmp_path, rule, base, loss, parts):
    assert_saving_changes_nothing(rule(base), tasks(loss), tmp_path / "m", **parts)


@pytest.mark.parametrize("detector", [None, Window(3), Boundaries([2, 7]), Boundaries([]), Counting()])
def test_every_detector_is_saved(tmp_path, detector):
    meta = poster(RLMLearner(), detector=detector)
    assert_saving_changes_nothing(meta, tasks(), tmp_path / "m", detector=Counting())


def test_a_model_with_no_memory_is_saved(tmp_path):
    assert_saving_changes_nothing(DCML(RLMLearner(), memory=0), tasks(), tmp_path / "m")


@pytest.mark.parametrize(
    ("meta", "parts"),
    [
        (default(Ridge()), {"base": Ridge()}),
        (default(RLMLearner(**OWN_LOSS)), OWN_LOSS),
        (default(RLMLearner(Loss(log_cosh, derivative=log_cosh_slope))), OWN_LOSS),
        (poster(RLMLearner(), detector=Counting()), {"detector": Counting()}),
    ],
)
def test_your_own_parts_are_asked_for(tmp_path, meta, parts):
    meta.save(tmp_path / "m")
    for role in parts:
        with pytest.raises(ValueError, match=f"pass {role}="):
            load(tmp_path / "m", **parts | {role: None})
    assert type(load(tmp_path / "m", **parts).base) is type(meta.base)


def with_each_array_shortened(path):
    """The manifest of format 2 is made to agree, so that only the model's own checks can notice."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for name in members.keys() - {"model.json"}:
        array = np.load(io.BytesIO(members[name]))
        for axis in range(array.ndim):
            short = np.delete(array, -1, axis)
            stream = io.BytesIO()
            np.save(stream, short)

            def agree(node, name=name, short=short):
                return node | {"shape": short.shape} if node.get("member") == name else node

            manifest = json.dumps(json.loads(members["model.json"], object_hook=agree))
            yield members | {name: stream.getvalue(), "model.json": manifest}


@pytest.mark.parametrize("model", ["default", "poster", "no detector", "dcml.ewa", "dcml_from_paper.ewa"])
def test_any_shortened_array_is_damage(tmp_path, model):
    metas = {"default": default(Ridge()), "poster": poster(Ridge()), "no detector": poster(Ridge(), detector=None)}
    path = tmp_path / "m" if model in metas else FORMAT_1 / model
    if model in metas:
        outcome(metas[model], tasks())
        metas[model].save(path)
    for members in with_each_array_shortened(path):
        with zipfile.ZipFile(tmp_path / "short", "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        with pytest.raises(ValueError, match="damaged"):
            load(tmp_path / "short", base=Ridge())


class Moments(BaseLearner):
    """A new learner with no linear model: its weights are y's mean and mean square."""

    saved_as = "Moments"

    def checked_rows(self, X, y, shape):
        return Rows(np.array(X), np.array(y), (2,))

    def solve_task(self, task, rng):
        return (task.phi + task.strength * np.array([task.y.mean(), task.y @ task.y / len(task.y)])) / (
            1 + task.strength
        )

    def constants(self, rows, weights, lipschitz, growth):
        return Constants(1.0)

    def risk(self, X, y, weights):
        return float(np.mean((y - weights[0]) ** 2 + (y**2 - weights[1]) ** 2))


@pytest.mark.parametrize("rule", [poster, default])
def test_a_new_learner_needs_no_linear_model(rule, tmp_path):
    assert_saving_changes_nothing(rule(Moments()), tasks(), tmp_path / "m", base=Moments())
